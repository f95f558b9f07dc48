"""From a model's name to a folder with its files. Imports no torch."""

from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
)

from stepcredit_protocol.errors import InputError, StepcreditError, summarize

_SETTINGS = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken"]
_WEIGHTS = ["model*.safetensors"]


def model_folder(name: str, *, weights: bool = True) -> Path:
    """The folder of a local or hub model. Hub files are downloaded once, then cached."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _download(name, _SETTINGS + _WEIGHTS if weights else _SETTINGS)
    if not (folder / "config.json").is_file():
        adapter = (folder / "adapter_config.json").is_file()
        hint = " It is an adapter: merge it into its base model first." if adapter else ""
        raise InputError(f"model.name: {name!r} has no config.json.{hint}")
    if weights and not any(folder.glob(_WEIGHTS[0])):
        raise InputError(f"model.name: {name!r} has no weights in the safetensors format.")
    return folder


def _download(name: str, patterns: list[str]) -> Path:
    unknown = f"model.name: {name!r} is not a folder"
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except HFValidationError:
        raise InputError(f"{unknown}, nor a hub name of the form owner/model.") from None
    except GatedRepoError:
        raise InputError(
            f"model.name: {name!r} is gated. Accept its terms on the hub, and set HF_TOKEN."
        ) from None
    except LocalEntryNotFoundError:
        raise InputError(
            f"{unknown} and is not in the cache, and the model hub is out of reach or does not "
            "offer it. Check the spelling, the connection and HF_HUB_OFFLINE."
        ) from None
    except HfHubHTTPError as error:
        if error.response.status_code in (401, 403, 404):
            raise InputError(
                f"{unknown}, and the model hub has no such model. Check the spelling, or set "
                "HF_TOKEN if it is private."
            ) from None
        raise StepcreditError(f"Downloading {name} failed: {summarize(error)}") from error
