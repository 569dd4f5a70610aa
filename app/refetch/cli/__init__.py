"""The `refetch` command."""

import sys

import typer

from refetch.cli import operate
from refetch.core.errors import SetupError

app = typer.Typer(
    help="Reads an API's change feed once, and tells your services what to fetch again.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in operate.serve, operate.migrate, operate.backup:
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="refetch")
    except SetupError as error:
        sys.exit(f"refetch: {error}")
