"""The `refetch` command. Commands import the server's modules as they run, so that the others start quickly."""

import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption

from refetch.cli import add, demo, listen, operate, output, prepare, probe, proxy, sources, status, subscriptions
from refetch.core.errors import SetupError


class _Root(TyperGroup):
    """Typer's help shows a flag as `--json <bool>`, as if it took a value. An empty metavar leaves that out."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        commands: list[Any] = [self]
        while commands:
            command = commands.pop()
            if isinstance(command, TyperGroup):
                commands += command.commands.values()
            for option in command.get_params(typer.Context(command)):  # these include `--help`
                if isinstance(option, TyperOption) and option.is_flag:
                    option.metavar = ""


app = typer.Typer(cls=_Root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Get started": (demo.demo, prepare.init, add.add, probe.probe, prepare.check),
    "Run the relay": (operate.serve, operate.reload, operate.migrate, operate.backup),
    "Run a caching proxy": (proxy.proxy,),
    "Ask a running relay": (status.status, status.trace, listen.listen),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(sources.app, name="sources", rich_help_panel="Ask a running relay")
app.add_typer(subscriptions.app, name="subscriptions", rich_help_panel="Ask a running relay")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"refetch {version('refetch-relay')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Reads an API's change feed once, and tells your services what to fetch again."""


def main() -> None:
    try:
        app(prog_name="refetch")
    except SetupError as error:
        for line in str(error).split("\n"):
            output.note(("refetch: ", "red"), line)
        sys.exit(1)
