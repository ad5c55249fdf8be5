"""The application: a banner, the list, one view, and the keys that tie them together."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.content import Content
from textual.screen import Screen

from gpudiag.analyzers.placement import describe_allocation
from gpudiag.analyzers.query import Query
from gpudiag.capture.records import Allocation
from gpudiag.text import printable
from gpudiag.tui import frame
from gpudiag.tui.background import Background
from gpudiag.tui.ink import Line, Palette, labelled, wrapped
from gpudiag.tui.keys import KEYS, Key, help_page
from gpudiag.tui.listing import Listing, Narrowing
from gpudiag.tui.operations import Operations
from gpudiag.tui.recorded import Recorded
from gpudiag.tui.source import Source, Subject
from gpudiag.tui.verdicts import verdict_page
from gpudiag.tui.views import new_view
from gpudiag.tui.views.base import View
from gpudiag.tui.widgets import Hint, KeyBar, Lines, Panel

if TYPE_CHECKING:
    from gpudiag.runner.record import RunOptions

_WIDE, _TALL = 130, 36
_KEY_NAMES = {"esc": "escape", "↓": "pagedown", "[ ]": "]"}


class Explorer(App[str]):
    """Given a workload, it runs that and shows its capture. It returns why, if the workload could not start."""

    TITLE = "gpudiag"
    AUTO_FOCUS = "Lines, Input"
    CSS = """
    Screen { scrollbar-background: $background; }
    #tabs, #footer, #subject { height: 1; }
    #banner, #status { height: auto; }
    #body { height: 1fr; }
    Listing { height: 2fr; }
    #detail { height: 3fr; }
    #overview { height: 1fr; }
    #body.wide { layout: horizontal; }
    .wide Listing { width: 45%; height: 1fr; }
    .wide #detail { width: 1fr; height: 1fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key.key, key.action) for key in KEYS),
        Binding(":", "command_palette"),
        Binding("escape", "step_back"),
        Binding("tab", "next_view(1)", priority=True),
        Binding("shift+tab", "next_view(-1)", priority=True),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(self, source: Source, workload: "tuple[list[str], RunOptions] | None" = None) -> None:
        colourless = bool(os.environ.get("NO_COLOR"))
        super().__init__(ansi_color=colourless or None)
        if colourless:
            self.theme = "ansi-dark"  # any other would still paint greys
        self.animation_level = "none"
        self.source, self._workload = source, workload
        self.subject = source.subject(source.home) if len(source) else None
        self.palette = Palette(self.get_css_variables())
        self.operations = Operations(self)
        self.view_name = "launch"
        self.views: dict[str, View] = {}
        self.told: Line = []  # lasts until the next key
        self.progress = ""
        self.earlier: list[Source] = []
        self._came_from: list[str] = []
        self._sought = ""
        self._loading, self._asking = Background(self), Background(self)

    def compose(self) -> ComposeResult:
        self.listing = Listing(self.source)
        self._bars = [
            KeyBar(partial(frame.tabs, self), "tabs"),
            Panel(partial(frame.banner, self), "banner"),
            Panel(partial(frame.status, self), "status"),
            KeyBar(partial(frame.footer, self), "footer", kept=2),
        ]
        self._title = Panel(partial(frame.subject_line, self), "subject", "bar")
        self.overview = Panel(partial(frame.overview, self), "overview")
        self._detail = Vertical(self._title, self.overview, id="detail")
        self._body = Container(self.listing, self._detail, id="body")
        yield from (*self._bars[:2], self._body, *self._bars[2:])

    def on_mount(self) -> None:
        self.theme_changed_signal.subscribe(self, lambda _: self.call_next(self._repaint))
        self._arrange()
        if self._workload:
            self.operations.run(*self._workload)

    def on_resize(self) -> None:
        if self.is_running and hasattr(self, "listing"):
            self.call_next(self._arrange)

    async def on_event(self, event: Any) -> None:
        if self.told and getattr(event, "key", None) and not event.is_forwarded:
            self.tell("")
        await super().on_event(event)

    @property
    def wide(self) -> bool:
        return self.size.width >= _WIDE

    @property
    def tall(self) -> bool:
        return self.size.height >= _TALL

    @property
    def view(self) -> View | None:
        """None on the first screen."""
        return self.views.get(self.view_name)

    @property
    def keys(self) -> list[Key]:
        return [key for key in KEYS if not key.needs or isinstance(self.source, Recorded)]

    @property
    def busy_reading(self) -> bool:
        jobs = [self._loading, self._asking, self.listing.work, *(view.work for view in self.views.values())]
        return any(job.busy for job in jobs)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "next_view":
            return len(self.screen_stack) == 1
        return isinstance(self.source, Recorded) or action not in ("operate", "verdict", "compare", "home")

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for key in self.keys:
            yield SystemCommand(key.title, f"key: {key.key}", partial(self.run_action, key.action))
        yield SystemCommand("Choose a theme", "", self.action_change_theme)

    def open(self, source: Source, home: bool = False) -> None:
        """Another capture, or a later look at this one, which keeps the place."""
        before, listing = self.source, self.listing
        if source.path != before.path:
            self.earlier += [before] * isinstance(before, Recorded)
            listing.open(source, Narrowing(), None)
            self.action_view("launch")
        elif home or (source.failed and not before.failed):
            listing.open(source, Narrowing(), None)
        else:
            following = before.running and listing.lines.at_end and not before.failed
            listing.open(source, listing.narrowing, max(len(source) - 1, 0) if following else listing.row)

    def select(self, source: Source, row: int | None) -> None:
        """The cursor moves at once. What is known of the row follows."""

        def show(subject: Subject | None) -> None:
            changed, self.source, self.subject = source is not self.source, source, subject
            if changed:
                self._arrange()
            self._show_subject()

        self._loading.start(lambda job: None if row is None else source.subject(row), show, self.complain)

    def selected(self) -> Subject | None:
        """What the cursor is on now, which the views may not have reached yet."""
        return None if (row := self.listing.row) is None else self.listing.source.subject(row)

    def tell(self, text: str, tones: str = "") -> None:
        self.told = [(text, tones)] if text else []
        self.redraw_bars()

    def complain(self, reason: str) -> None:
        self.progress = ""
        self.tell(reason, "bad")

    def run_failed(self, reason: str) -> None:
        if isinstance(self.source, Recorded):
            self.complain(reason)
        else:
            self.exit(reason)

    def show_progress(self, text: str) -> None:
        self.progress = text
        self.redraw_bars()

    def redraw_bars(self) -> None:
        for bar in self._bars:
            bar.redraw()

    def press(self, key: str) -> None:
        self.simulate_key(_KEY_NAMES.get(key, key))

    def show_sheet(self, title: str, draw: Callable[[int], list[Line]], closer: str = "") -> None:
        from gpudiag.tui.dialogs import Sheet

        self.push_screen(Sheet(Content(printable(title)), draw, closers=[closer]))

    def ask(
        self, title: str, draw: Callable[[int], list[Line]], choices: Sequence[Hint], then: Callable[[str], None]
    ) -> None:
        from gpudiag.tui.dialogs import Sheet

        self.push_screen(Sheet(Content(printable(title)), draw, choices), lambda key: then(key) if key else None)

    def prompt(self, label: str, then: Callable[[str], None], text: str = "", hint: str = "") -> None:
        from gpudiag.tui.dialogs import Prompt

        self.push_screen(Prompt(label, text, hint), lambda typed: None if typed is None else then(typed))

    def update_view(self, name: str) -> None:
        if view := self.views.get(name):
            view.update(force=True)

    def show_allocation(self, allocation: Allocation) -> None:
        from gpudiag.tui.views.memory import MemoryView

        self._jump("memory")
        assert isinstance(self.view, MemoryView)
        self.view.wanted = allocation
        self.view.update(force=True)

    def show_users(self, process: str, allocation: Allocation) -> None:
        self.listing.narrow(
            Narrowing("", Query(given=(process, allocation)), f"given {describe_allocation(allocation)}")
        )
        self._jump("launch")

    def search_lines(self, lines: Lines, text: str, step: int) -> None:
        def done(index: int | None) -> None:
            lines.sought = text
            if index is None:
                self.complain(f"nothing here matches {text}")
            else:
                lines.move(index, centre=True)

        self._asking.start(partial(lines.find, text, step), done, self.complain)

    def action_view(self, name: str) -> None:
        if name not in self.source.views:
            return
        if name != "launch" and name not in self.views:
            self.views[name] = new_view(name)
            self._detail.mount(self.views[name])
        self.view_name, self._came_from = name, []
        self._arrange()
        (self.view or self.listing).lines.focus(scroll_visible=False)
        self._show_subject()

    def action_next_view(self, step: int) -> None:
        names = self.source.views
        self.action_view(names[(names.index(self.view_name) + step) % len(names)])

    def action_step_back(self) -> None:
        lines, came_from = (self.view or self.listing).lines, self._came_from
        if self.listing.work.busy or self._asking.busy:
            self.listing.work.cancel()
            self._asking.cancel()
            self.show_progress("")
        elif lines.sought:
            lines.sought = ""
            lines.refresh()
        else:
            if not self.view:
                self.listing.widen()
            self.action_view(came_from.pop() if came_from else "launch")
            self._came_from = came_from

    def action_step(self, step: int) -> None:
        self.listing.lines.action_step(step)

    def action_home(self) -> None:
        if len(self.listing.source):
            self.listing.go_to(self.listing.source.home)

    def action_search(self) -> None:
        def search(text: str) -> None:
            self._sought = text or self._sought
            self.action_search_again(1)

        self.prompt("search", search, hint=self.source.prompt if self._in_list else "text in this view")

    def action_search_again(self, step: int) -> None:
        if self._sought and self.view and not self._in_list:
            self.search_lines(self.view.lines, self._sought, step)
        elif self._sought:
            self.listing.search(self._sought, step)

    def action_filter(self) -> None:
        narrowing = self.listing.narrowing
        self.prompt(
            "filter", lambda text: self._narrow(narrowing._replace(text=text)), narrowing.text, self.source.prompt
        )

    def action_group(self) -> None:
        self._narrow(self.listing.narrowing._replace(grouped=not self.listing.narrowing.grouped))

    def action_verdict(self) -> None:
        if isinstance(self.source, Recorded) and self.source.verdict:
            self.show_sheet("Verdict", partial(verdict_page, self.source.verdict), "v")

    def action_whole_name(self) -> None:
        if subject := self.selected():
            name, symbol = subject.launch.kernel or "The kernel is unknown.", subject.symbol.name
            self.show_sheet("Kernel", lambda w: [*wrapped(name, w, "bold"), [], *labelled("symbol", [symbol], w)], "w")

    def action_compare(self) -> None:
        from gpudiag.analyzers.comparison import last_good_launch
        from gpudiag.tui.comparing import comparison_page

        ledger, subject = self.listing.source.ledger, self.selected()
        if ledger is None or not subject:
            return

        def done(good: Any) -> None:
            self.show_progress("")
            if good:
                self.show_sheet("Compare", partial(comparison_page, good, subject.launch), "c")
            else:
                self.tell("The capture holds no earlier good launch of this kernel to compare with.")

        def look(job: Any) -> Any:
            return last_good_launch(ledger, subject.row, lambda: job.report(self.show_progress, "looking back…"))

        self._asking.start(look, done, self.complain)

    def action_help(self) -> None:
        self.show_sheet("Keys", partial(help_page, self.keys), "question_mark")

    def action_switch_theme(self) -> None:
        family = "ansi" if self.current_theme.ansi else "textual"
        self.theme = f"{family}-light" if self.current_theme.dark else f"{family}-dark"

    def action_operate(self, name: str) -> None:
        self.operations.perform(name)

    def action_earlier_capture(self) -> None:
        if self.earlier and not self.operations.doing:
            self.listing.open(self.earlier.pop(), Narrowing(), None)

    @property
    def _in_list(self) -> bool:
        return not self.view or self.focused is self.listing.lines

    def _narrow(self, narrowing: Narrowing) -> None:
        self.listing.narrow(narrowing)
        if not self.listing.display:
            self.action_view("launch")

    def _jump(self, name: str) -> None:
        """Esc comes back."""
        came_from = [*self._came_from, self.view_name]
        self.action_view(name)
        self._came_from = came_from

    def _arrange(self) -> None:
        view = self.view
        self._body.set_class(self.wide, "wide")
        self.listing.display = bool(len(self.source)) and (not view or (self.wide and view.beside_list))
        self.listing.styles.max_height = None if self.wide or self.source.running else len(self.source) + 1
        self.listing.styles.min_height = min(len(self.source), frame.LEAST_LIST) + 1
        self._title.display = bool(len(self.source)) and (view.about_subject if view else self.wide)
        self.overview.display = not view
        for other in self.views.values():
            other.display = other is view
        if not self.focused and self.listing.display:
            self.listing.lines.focus(scroll_visible=False)
        self.redraw_bars()

    def _show_subject(self) -> None:
        self._title.redraw()
        self.overview.redraw()
        if self.view:
            self.view.update()

    def _repaint(self) -> None:
        self.palette = Palette(self.get_css_variables())
        for screen in self.screen_stack:
            for widget in screen.query("Panel, Lines"):
                widget.refresh()
