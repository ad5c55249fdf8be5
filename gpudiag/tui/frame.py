"""What the bars around the views say, and what the first screen shows beside the list."""

from typing import TYPE_CHECKING

from gpudiag.analyzers.stacks import telling_frames
from gpudiag.tui import launches
from gpudiag.tui.ink import Line, message, rule, two_sided, width_of, wrapped
from gpudiag.tui.keys import TABS
from gpudiag.tui.recorded import Recorded
from gpudiag.tui.source import kernel_label
from gpudiag.tui.widgets import Hint

if TYPE_CHECKING:
    from gpudiag.tui.app import Explorer

_LEAST_LIST, _GOOD_LIST = 3, 5
_ROWS_BESIDES_THE_LIST = 12  # the bars, the list's heading, and the arguments and limits of a small kernel
_LEAST_SOURCE = 4


def tabs(app: "Explorer") -> list[Hint]:
    names = {"launch": "List"} if app.source.noun[0] == "kernel" else {}
    return [Hint(TABS[name][0], names.get(name, TABS[name][1]), name == app.view_name) for name in app.source.views]


def banner(app: "Explorer", width: int) -> list[Line]:
    """On a small terminal, the other views get all but one of its lines."""
    height = app.size.height
    left = height - _ROWS_BESIDES_THE_LIST - min(len(app.source), _GOOD_LIST)
    most = max(min(left, max(height // 3, 11)), 3) if len(app.source) else height * 2 // 3
    return app.source.banner(width, most if app.tall or not app.view else 1) + [[]] * app.tall


def list_height(app: "Explorer") -> int:
    """Over the launch, on a narrow terminal. A kernel with many arguments takes some of the list's rows."""
    body = app.size.height - 2 - len(banner(app, app.size.width - 2))
    needed = launches.least_height(app.subject) if app.subject else 0
    rows = max(min(body - needed - 1, max(body * 2 // 5, _GOOD_LIST)), _LEAST_LIST)
    return 1 + (rows if app.source.running else min(rows, len(app.source)))


def status(app: "Explorer", width: int) -> list[Line]:
    if app.told:
        return wrapped(app.told[0], width, app.told[1])[:3]
    for text, key, label in (
        (app.progress, "esc", "cancel"),
        (app.operations.doing, "X", "stop"),
        (app.listing.summary * app.listing.display, "esc", "back"),
    ):
        if text:
            return [two_sided([(text, "warn")], [(key, "key bold"), (f" {label}", "")], width)]
    return []


def footer(app: "Explorer") -> list[Hint]:
    """The most useful first: those at the end give way on a narrow terminal."""
    source, view = app.source, app.view
    if view:
        hints = [*view.hints, *[Hint("[ ]", source.noun[0])] * view.about_subject]
        hints = [hint for hint in hints if isinstance(source, Recorded) or hint.key not in ("c", "x")]
        hints += [Hint("/", "search"), Hint("esc", "back")]
    else:
        hints = [Hint("/", "search"), Hint("f", "filter"), Hint("z", "group")] * bool(len(source))
        hints += [Hint("c", "compare")] * (isinstance(source, Recorded) and bool(len(source)))
    if isinstance(source, Recorded) and not app.operations.doing:
        hints += [Hint("u", "verdict before")] * bool(app.earlier)
        if source.capture.is_local:
            hints += [Hint("r", "rerun"), Hint("b", "bisect"), Hint("s", "skip"), Hint("S", "serialise")]
        hints += [Hint("v", "verdict"), Hint("p", "replay"), Hint("d", "dump"), Hint("B", "bundle"), Hint("y", "copy")]
    hints += [Hint("w", "whole name"), Hint(":", "commands"), Hint("?", "help"), Hint("q", "quit")]
    return list(dict.fromkeys(hints))


def subject_line(app: "Explorer", width: int) -> list[Line]:
    if not (subject := app.subject):
        return []
    name = kernel_label(subject.symbol.name, width - width_of(subject.standing) - 2)
    return [two_sided([(name, "bold")], subject.standing, width)]


def overview(app: "Explorer", width: int) -> list[Line]:
    source, subject, height = app.source, app.subject, app.overview.size.height
    if isinstance(source, Recorded) and (not len(source) or (not source.verdict and app.listing.lines.at_end)):
        return _last_output(source, width, height)
    if not subject:
        return message(f"no {source.noun[0]} matches; esc goes back", width) if len(source) else []
    lines = launches.overview(subject, width, height)
    place = subject.source or next((frame.source for frame in telling_frames(subject.frames, 1)), "")
    if source.may_read_sources and (room := height - len(lines) - 1) >= _LEAST_SOURCE:
        from gpudiag.tui.views.source_text import excerpt

        if text := excerpt(place, min(room, 11)):
            lines += [
                rule("where it failed" if subject.source else "the launch", width, place.rpartition("/")[2]),
                *text,
            ]
    return lines


def _last_output(source: Recorded, width: int, height: int) -> list[Line]:
    from gpudiag.tui.views.run import no_output, output_page

    page = output_page(source.capture.output[-width * height :], width)
    lines = [page[index] for index in range(max(len(page) - height + 1, 0), len(page))]
    return [rule("output", width), *(lines or message(no_output(source), width)[1:])]
