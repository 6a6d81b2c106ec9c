"""Terminal output: notices, progress bars and tables."""

import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO, TextIO

from gradeline_stages.core.errors import UsageError

SLOW_START_NOTICE_DELAY_S = 6.0


def print_notice(text: str) -> None:
    """Print `text` on standard error, so that standard output holds only results."""
    print(text, file=sys.stderr, flush=True)


def get_workbook_stream() -> BinaryIO:
    """Return standard output for `--format xlsx`. Raises UsageError if it is a terminal."""
    if sys.stdout.isatty():
        raise UsageError("--format xlsx is binary: redirect it to a file, as in > results.xlsx")
    return sys.stdout.buffer


def with_progress[Item](items: Iterable[Item], total: int | None) -> Iterator[Item]:
    """Yield `items`, with a progress bar on standard error; `total` is their count, if known.

    The bar is shown only if standard error is a terminal and standard output is not.
    """
    slow_start_timer = threading.Timer(
        SLOW_START_NOTICE_DELAY_S,
        print_notice,
        ["starting; the first run compiles its kernels, in up to a minute"],
    )
    slow_start_timer.daemon = True
    slow_start_timer.start()
    if sys.stderr.isatty() and not sys.stdout.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        bar = Progress(
            *columns,
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        with bar:
            for item in bar.track(items, total, description="grading"):
                slow_start_timer.cancel()
                yield item
        return
    for item in items:
        slow_start_timer.cancel()
        yield item


def print_table(
    rows: Sequence[Sequence[object]], title: str = "", file: TextIO | None = None
) -> None:
    """Print `rows`, header first, to `file` or standard output. Cells are text, never markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from gradeline.outputs.formats.writers import escape_control_characters

    cells = [
        [Text(escape_control_characters("-" if cell is None else str(cell))) for cell in row]
        for row in rows
    ]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in cells[0]:
        table.add_column(heading, overflow="fold")
    for row in cells[1:]:
        table.add_row(*row)
    console = Console(file=file)
    if not console.is_terminal:
        console.width = 200
    if title:
        console.print(Text(escape_control_characters(title), "bold"))
    console.print(table)
    console.print()


def format_count_rows(
    corner_label: str, counts: Mapping[str, Mapping[str, int]], order: Sequence[str] = ()
) -> list[list[object]]:
    """Convert `counts` by row and column to table rows, with `corner_label` in the header.

    Names in `order` come first, and names in parentheses last.
    """

    def sort_names(names: Iterable[str]) -> list[str]:
        return sorted(
            set(names),
            key=lambda name: (
                order.index(name) if name in order else len(order),
                name[0] == "(",
                name,
            ),
        )

    columns = sort_names(name for row in counts.values() for name in row)
    body: list[list[object]] = [
        [name, *(counts[name].get(column, 0) for column in columns)] for name in sort_names(counts)
    ]
    return [[corner_label, *columns], *body]
