"""`serve`: the service, until it is stopped."""

import os
from typing import Annotated

import typer

from stepcredit_protocol.errors import StepcreditError
from stepcredit_services.cli.common import stderr
from stepcredit_services.cli.stack import DEFAULT_HOME, HomeOption, prepare_stack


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
    prepare_stack()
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
