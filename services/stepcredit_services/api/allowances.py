"""Refusing a job that names code, data or secrets that the operator has not allowed."""

from pathlib import Path
from urllib.parse import unquote

from stepcredit.envs.registry import check_env_options, env_reference, secret_names
from stepcredit.imports import import_object
from stepcredit_protocol.errors import InputError
from stepcredit_protocol.job import JobSpec
from stepcredit_services.settings import Allowances


def check_allowed(job: JobSpec, allow: Allowances) -> None:
    if allow.everything:
        return
    for key, name in (("env.name", job.env.name), ("agent.parser", job.agent.parser or "")):
        if ":" in name and not _own_parser(key, name) and name not in allow.code:
            raise _refused(key, name, "--allow-code")
    for name in sorted(secret_names(job.env.options) - set(allow.secrets)):
        raise _refused("env.options", name, "--allow-secret")
    if ":" in job.env.name:
        return  # The API runs none of the user's code. The workers check these options.
    check_env_options(job.env.name, job.env.options)
    env_class = import_object(env_reference(job.env.name), "env.name")
    for option in getattr(env_class, "external_options", ()):
        given = job.env.options.get(option)
        for value in given if isinstance(given, list) else [given]:
            if value is not None and not any(_within(value, root) for root in allow.data):
                raise _refused(f"env.options.{option}", value, "--allow-data")


def _own_parser(key: str, name: str) -> bool:
    """The benchmarks' parsers, which the example jobs name."""
    module, _, function = name.partition(":")
    ours = module.startswith("stepcredit.envs.") and function.isidentifier()
    return key == "agent.parser" and ours and function.startswith("parse")


def _within(value: object, root: str) -> bool:
    if not isinstance(value, str) or "\0" in value:
        return False
    if "://" in value or "://" in root:
        under = f"{value}/".startswith(f"{root.rstrip('/')}/")
        return under and ".." not in unquote(value).split("/")
    if ":" in value:  # No path, but an id such as Gymnasium's `module:Name-v0`, which imports.
        return value == root
    return Path(value).expanduser().resolve().is_relative_to(Path(root).expanduser().resolve())


def _refused(key: str, value: object, flag: str) -> InputError:
    return InputError(
        f"{key}: this server does not allow {value!r}. Its operator can allow it with {flag}."
    )
