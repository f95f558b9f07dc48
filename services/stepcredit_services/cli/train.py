"""`train` and `demo`: one job on a stack of its own."""

from pathlib import Path
from typing import Annotated

import typer

from stepcredit_services.cli.common import JsonOption, SetOption
from stepcredit_services.cli.stack import DEFAULT_HOME, HomeOption, prepare_stack


def train(
    job: Annotated[Path, typer.Argument(help="A job file, in YAML or JSON.")],
    assignments: SetOption = None,
    home: HomeOption = DEFAULT_HOME,
    as_json: JsonOption = False,
) -> None:
    """Start the local stack, run one job, and stop."""
    from stepcredit.jobs import read_job

    spec = read_job(job, assignments or [])
    prepare_stack()
    from stepcredit_services.cli.run import run_job

    run_job(spec, home.expanduser().resolve(), as_json)


def demo(
    assignments: SetOption = None, home: HomeOption = DEFAULT_HOME, as_json: JsonOption = False
) -> None:
    """Teach a small language model to run errands, on a CPU."""
    from stepcredit.jobs import DEMO_JOB

    train(DEMO_JOB, assignments, home, as_json)
