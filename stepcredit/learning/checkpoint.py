"""A learner's state in a folder, without pickle.

Tasks and sampling seeds follow from the job's seed and the update's number, so the number is
all the random state that a run has.
"""

import json
from collections import defaultdict
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from stepcredit.learning.learner import Learner
from stepcredit.models.weights import assign
from stepcredit_protocol.errors import StepcreditError

CHECKPOINT_FORMAT = 1


def save_checkpoint(learner: Learner, folder: Path) -> None:
    parameters = learner.policy.trainable()
    moments = {
        f"{name}/{key}": value
        for name, parameter in parameters.items()
        for key, value in learner.optimizer.state.get(parameter, {}).items()
    }
    save_file({name: p.detach() for name, p in parameters.items()}, folder / "weights.safetensors")
    save_file(moments, folder / "optimizer.safetensors")
    header = {"format": CHECKPOINT_FORMAT, "update": learner.version}
    (folder / "checkpoint.json").write_text(json.dumps(header))


def read_weights(folder: Path) -> dict[str, Tensor]:
    """The trained parameters of a checkpoint, whole, under the names of `Policy.trainable`."""
    _header(folder)
    return load_file(folder / "weights.safetensors")


def _header(folder: Path) -> dict[str, int]:
    header: dict[str, int] = json.loads((folder / "checkpoint.json").read_text())
    if header["format"] > CHECKPOINT_FORMAT:
        raise StepcreditError(
            f"The checkpoint in {folder} has format {header['format']}, and this release reads "
            f"up to format {CHECKPOINT_FORMAT}. Upgrade stepcredit."
        )
    return header


def load_checkpoint(learner: Learner, folder: Path) -> None:
    header = _header(folder)
    assign(learner.policy, read_weights(folder))
    numbers = {name: number for number, name in enumerate(learner.policy.trainable())}
    state: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
    for label, value in load_file(folder / "optimizer.safetensors").items():
        name, key = label.rsplit("/", 1)
        state[numbers[name]][key] = value
    learner.optimizer.load_state_dict({**learner.optimizer.state_dict(), "state": dict(state)})
    learner.version = header["update"]
