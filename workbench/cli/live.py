"""Progress on standard error while a case runs."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import timedelta
from threading import Event

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from workbench.analysis.cut_short import cut_short
from workbench.analysis.verdict import lane_verdict, run_verdict
from workbench.cli.render import badge
from workbench.export.autosave import Autosave
from workbench.runner import Job
from workbench.schema.progress import Progress
from workbench.schema.results import Grid
from workbench.schema.trace import Trace
from workbench.signals import termination_handled_by
from workbench.text.display import escape_controls

_BAR_WIDTH = 24
_TAIL_TOKENS = 8


def run_with_progress(job: Job, autosave: Autosave | None = None) -> tuple[Trace, bool, Exception | None]:
    """The trace, whether a signal cut it short, and the error that did. What was made is kept either way."""
    console, said = Console(stderr=True, highlight=False), set()
    live = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False)

    @_terminal_may_close()
    def show(what: RenderableType, plain: str) -> None:
        if console.is_terminal:
            live.update(what, refresh=True)
        elif plain not in said:
            said.add(plain)
            console.print(Text(plain), soft_wrap=True)

    def on_progress(progress: Progress) -> None:
        show(_loading(progress), escape_controls(progress.message))

    # Whatever a library or a model's own code prints must stay out of the JSON.
    with _terminal_may_close(), live, redirect_stdout(sys.stderr), _first_interrupt_stops() as stopped:
        trace, crash = None, None
        try:
            for trace in job(on_progress=on_progress, should_stop=stopped):
                if autosave and trace.results:
                    autosave.offer(trace)
                if trace.grid:
                    show(
                        _cells(trace, trace.grid), f"Testing: {100 * len(trace.results) // trace.grid.size // 10 * 10}%"
                    )
                elif not trace.audit_only:
                    show(_lanes(trace), "Generating")
        # The second Ctrl-C does not wait for a step to end.
        except (KeyboardInterrupt, Exception) as error:
            if trace is None:
                raise
            trace, crash = cut_short(trace, "cancelled"), error if isinstance(error, Exception) else None
    assert trace is not None
    return trace, stopped(), crash


@contextmanager
def _first_interrupt_stops() -> Iterator[Callable[[], bool]]:
    stop = Event()

    def interrupt(_signal: int, _frame: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with termination_handled_by(interrupt):
            yield stop.is_set
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def _terminal_may_close() -> Iterator[None]:
    """After SIGHUP nothing can be shown, and the trace must still be saved."""
    with suppress(OSError):
        yield


def _loading(progress: Progress) -> Table:
    row = Table.grid(padding=(0, 1))
    bar = "" if progress.fraction is None else ProgressBar(1, progress.fraction, width=_BAR_WIDTH)
    row.add_row(Text(escape_controls(progress.message)), bar)
    return row


def _cells(trace: Trace, grid: Grid) -> Table:
    row, left = Table.grid(padding=(0, 2)), grid.seconds_left
    bar = ProgressBar(grid.size, len(trace.results), width=_BAR_WIDTH)
    row.add_row(bar, badge(run_verdict(trace)), "" if left is None else f"about {timedelta(seconds=round(left))} left")
    return row


def _lanes(trace: Trace) -> Table:
    table = Table.grid(padding=(0, 2))
    for lane in trace.lanes:
        made, limit = len(lane.tokens), lane.settings.get("max_new_tokens")
        tail = bytes.fromhex("".join(lane.tokens.bytes[-_TAIL_TOKENS:])).decode(errors="ignore")
        table.add_row(
            Text(escape_controls(lane.name), style="bold"),
            ProgressBar(limit if isinstance(limit, int) and not lane.finish else made, made, width=_BAR_WIDTH),
            f"{made:,}",
            badge(lane_verdict(trace, lane)),
            Text(escape_controls(" ".join(tail.split())), style="dim", no_wrap=True, overflow="ellipsis"),
        )
    return table
