"""Flags and consoles that the commands share."""

from typing import Annotated

import typer
from rich.console import Console

# Markup is off because much of what is printed comes from models and environments.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key with a YAML value. May repeat."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Put only JSON on standard output.")]
