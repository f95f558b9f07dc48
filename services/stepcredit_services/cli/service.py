"""`train`, `demo` and `serve`: the commands that start the local stack."""

import importlib.util
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from stepcredit_protocol.errors import InputError, StepcreditError
from stepcredit_services.cli.common import JsonOption, SetOption, stderr

HomeOption = Annotated[
    Path,
    typer.Option(metavar="DIR", envvar="STEPCREDIT_HOME", help="The folder for jobs and results."),
]
DEFAULT_HOME = Path("stepcredit-home")
_TRAIN_PACKAGES = ("ray", "torch", "transformers", "peft", "fastapi", "uvicorn", "redis", "psutil")


def train(
    job: Annotated[Path, typer.Argument(help="A job file, in YAML or JSON.")],
    assignments: SetOption = None,
    home: HomeOption = DEFAULT_HOME,
    as_json: JsonOption = False,
) -> None:
    """Start the local stack, run one job, and stop."""
    from stepcredit.jobs import read_job

    spec = read_job(job, assignments or [])
    _prepare()
    from stepcredit_services.cli.run import run_job

    run_job(spec, home.expanduser().resolve(), as_json)


def demo(
    assignments: SetOption = None, home: HomeOption = DEFAULT_HOME, as_json: JsonOption = False
) -> None:
    """Teach a small language model to run errands, on a CPU."""
    from stepcredit.jobs import DEMO_JOB

    train(DEMO_JOB, assignments, home, as_json)


def serve(
    host: Annotated[str, typer.Option(help="Beyond loopback, set STEPCREDIT_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes a free one.")] = 8000,
    home: HomeOption = DEFAULT_HOME,
    redis_url: Annotated[str | None, typer.Option(help="Use this Redis.")] = None,
    ray_address: Annotated[str | None, typer.Option(help="Use this Ray cluster.")] = None,
    allow_code: Annotated[
        list[str] | None, typer.Option(metavar="MODULE:NAME", help="Code that jobs may name.")
    ] = None,
    allow_data: Annotated[
        list[str] | None, typer.Option(metavar="DIR|URL", help="Data that jobs may name.")
    ] = None,
    allow_secret: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A variable that jobs may read.")
    ] = None,
) -> None:
    """Run the service until it is stopped. Unfinished jobs go on at its next start."""
    _prepare()
    from stepcredit_protocol.validation import validate
    from stepcredit_services.local.stack import local_stack
    from stepcredit_services.settings import Settings

    given = {
        "home": home.expanduser().resolve(),
        "host": host,
        "port": port,
        "redis_url": redis_url,
        "ray_address": ray_address,
        "token": os.environ.get("STEPCREDIT_TOKEN"),
        "allow": {
            "code": allow_code or [],
            "data": allow_data or [],
            "secrets": allow_secret or [],
        },
    }
    try:
        with local_stack(validate(Settings, given)) as stack:
            stderr.print(f"Serving on {stack.url}. Ctrl-C stops.", soft_wrap=True)
            stack.process.wait()
    except KeyboardInterrupt:
        return
    raise StepcreditError(f"The service stopped by itself. See {stack.log}.")


def _prepare() -> None:
    """Check that the stack can run here, and make every polite signal act as Ctrl-C does."""
    if sys.platform == "win32":
        raise InputError("Training needs Linux or macOS. On Windows, use WSL.")
    if missing := [name for name in _TRAIN_PACKAGES if not importlib.util.find_spec(name)]:
        raise InputError(
            f"This command needs the 'train' extra ({missing[0]} is missing). "
            "In the checkout, run: pip install '.[train]'"
        )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
