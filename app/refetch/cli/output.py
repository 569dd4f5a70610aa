"""Everything that commands print. Strings are never interpreted as Rich markup or as terminal escapes."""

import errno
import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TextIO

from rich.console import Console
from rich.padding import Padding
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from refetch.core.security.redaction import printable

Json = dict[str, Any]
Part = str | tuple[str, str]  # text, or text and its style

_COLORS = {"ok": "green", "active": "green", "told": "green", "delivered": "green", "fresh": "green"}
_COLORS |= {"streamed": "green", "starting": "yellow", "paused": "yellow", "pending": "yellow", "behind": "yellow"}
_COLORS |= {"failing": "red", "disabled": "red", "degraded": "red", "failed": "red", "stale": "red"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit from inside a task. An error lets the command clean up, and typer then ends it quietly."""
        self.quiet = True
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")


def _console(stream: TextIO) -> Console:
    # In a pipe nothing is folded, so that grep finds a whole id or message.
    width = None if stream.isatty() else 100_000
    return _Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


_out, _err = _console(sys.stdout), _console(sys.stderr)


def _text(*parts: Part) -> Text:
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in styled))


def say(*parts: Part, indent: int = 0) -> None:
    _out.print(Padding.indent(_text(*parts), indent) if indent else _text(*parts))


def verbatim(*parts: Part) -> None:
    """Prints a line without wrapping it, so that it can be copied."""
    _out.print(_text(*parts), soft_wrap=True)


def note(*parts: Part) -> None:
    """Prints to stderr, so that it stays out of piped output."""
    _err.print(_text(*parts))


def print_json(value: object, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent), flush=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[Part]]) -> None:
    """Long cells are folded and never cut. A header that starts with `>` marks a column of numbers."""
    columns = (
        Column(header.lstrip(">"), justify="right" if header.startswith(">") else "left", overflow="fold")
        for header in headers
    )
    grid = Table(*columns, box=None, pad_edge=False, show_header=any(headers), header_style="bold")
    for row in rows:
        grid.add_row(*map(_text, row))
    _out.print(grid)


@contextmanager
def working(what: str) -> Iterator[None]:
    """A spinner with the time so far, on a terminal only."""
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=_err, transient=True, disable=not _err.is_terminal) as progress:
        progress.add_task(printable(what))
        yield


def state(word: str) -> Part:
    return word, _COLORS.get(word, "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def relative(moment: str | None, absent: str = "-", now: str = "just now") -> str:
    if moment is None:
        return absent
    seconds = time.time() - datetime.fromisoformat(moment).timestamp()
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next(((size, unit) for size, unit in units if abs(seconds) >= 2 * size), (1, "s"))
    amount = round(abs(seconds) / size)
    return now if not amount else f"{amount} {unit} ago" if seconds > 0 else f"in {amount} {unit}"
