"""`refetch sources`: the REST routes of the same names."""

from typing import Annotated

import typer

from refetch.cli.client import Api, segment
from refetch.cli.options import AsJson
from refetch.cli.output import print_json, say, working

app = typer.Typer(help="Delete a source that has left the config.", no_args_is_help=True)


@app.command()
def delete(
    name: Annotated[str, typer.Argument(help="The source's name.")],
    force: Annotated[
        bool, typer.Option("--force", help="Discard changes that are still waiting for delivery.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Remove, for good, all that is stored for a source that is no longer in the config."""
    with working(f"Deleting {name}"):
        finished = Api().call("DELETE", f"/sources/{segment(name)}", force=force) is None
    if as_json:
        print_json({"name": name, "deleted": True, "finished": finished})
    else:
        say(f"Deleted {name}." + ("" if finished else " The relay is removing the rest of its rows."))
