"""What the interface can do with a capture: run it again, bisect, replay, dump, bundle and copy."""

import os
import shlex
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from gpudiag.analyzers.verdict import Verdict
from gpudiag.bisect.history import Bisection, load_bisection
from gpudiag.capture.directory import Capture
from gpudiag.errors import GpudiagError
from gpudiag.text import byte_size, counted, rough_time
from gpudiag.tui.background import Background, Job
from gpudiag.tui.ink import Line, labelled, wrapped
from gpudiag.tui.recorded import Recorded
from gpudiag.tui.source import Subject, kernel_label
from gpudiag.tui.verdicts import verdict_page
from gpudiag.tui.widgets import Hint

if TYPE_CHECKING:
    from gpudiag.bisect.session import Progress
    from gpudiag.runner.record import RunOptions
    from gpudiag.tui.app import Explorer

Result = TypeVar("Result")
_SECONDS_BETWEEN_LOOKS = 0.4
_SKIPPING = "The program will compute garbage, and might save it over good results."


class Operations:
    """One runs at a time, while the views stay in use."""

    def __init__(self, explorer: "Explorer") -> None:
        self._explorer = explorer
        self._work, self._looking = Background(explorer), Background(explorer)
        self._stop = threading.Event()
        self.doing = ""
        self.recorded: list[Path] = []
        self.bisection: Bisection | None = None  # while one is under way

    @property
    def _source(self) -> Recorded:
        assert isinstance(self._explorer.source, Recorded)
        return self._explorer.source

    def perform(self, name: str) -> None:
        try:
            if name != "stop" and self._work.busy:
                raise GpudiagError("something is still running", "X stops it")
            getattr(self, name)()
        except (GpudiagError, OSError) as error:
            self._explorer.complain(str(error))

    def stop(self) -> None:
        if not self._work.busy:
            raise GpudiagError("nothing is running")
        self._stop.set()
        self._show("stopping…")

    def finish(self) -> None:
        """Leaves no workload behind."""
        self._stop.set()
        self._work.join()

    def run(self, command: list[str], options: "RunOptions") -> None:
        from gpudiag.runner.record import record

        def work(job: Job) -> Recorded:
            quiet = msgspec.structs.replace(options, quiet=True)
            capture = record(command, quiet, partial(job.post, self._look), cancel=self._stop).capture
            self.recorded.append(capture.path)
            return Recorded(capture)

        def done(source: Recorded) -> None:
            self._looking.cancel()
            self._explorer.open(source)

        self._start("running", work, done, self._explorer.run_failed)

    def rerun(self) -> None:
        self._ask_to_run("Run it again?", {"y": ("run", {})})

    def skip(self) -> None:
        self._rerun_with("GPUDIAG_SKIP", "skip", _SKIPPING)

    def serialize(self) -> None:
        self._rerun_with("GPUDIAG_SERIALIZE", "serialise", "")

    def bisect(self) -> None:
        from gpudiag.bisect.session import RISKS

        capture = self._runnable()
        earlier = load_bisection(capture)
        command, check = (earlier.command, earlier.check) if earlier else (capture.run.command, None)

        def page(width: int) -> list[Line]:
            risks = [
                line
                for risk in RISKS.splitlines()
                for line in labelled("", [risk.strip()], width, "warn", 2 * risk.startswith(" "))
            ]
            return [*_command_page(capture, command, {"check": check or ""}, width), [], *risks]

        choices = [Hint("y", "allow these"), Hint("o", "only the other searches")]
        self._explorer.ask("Run it again and again?", page, choices, lambda key: self._bisect(capture, key == "y"))

    def replay(self) -> None:
        from gpudiag.report.replay import replay

        source, subject = self._source, self._explorer.selected()
        other = subject if subject and subject.launch.number and not source.role(subject.row) else None
        number, pid = (other.launch.number, other.part.evidence.process.pid) if other and other.part else (None, None)

        def work(job: Job) -> tuple[Verdict, Recorded | None]:
            def progress(number: int, done: int, total: int) -> None:
                if self._stop.is_set():
                    raise GpudiagError("the replay was stopped")
                job.report(self._show, f"replaying dispatch {number:,}: {done:,} of {total:,} work-groups")

            verdict = replay(source.capture, number, pid, progress=progress)
            return verdict, Recorded(source.capture, verdict) if verdict.instruction is not None else None

        def done(result: tuple[Verdict, Recorded | None]) -> None:
            verdict, located = result
            if located is not None:
                self._explorer.open(located, home=True)
                self._explorer.action_view("isa")
            self._explorer.show_sheet("Replay", partial(verdict_page, verdict))

        self._start("replaying", work, done)

    def dump(self) -> None:
        from gpudiag.report.dump import dump

        source, subject = self._source, self._selected()
        blamed = source.verdict and source.verdict.dispatch is subject.launch

        def write(path: Path, job: Job) -> list[str]:
            files, notes = dump(source.capture, path, None if blamed else subject.symbol.name)
            return [f"Wrote {counted(len(files), 'file')}:", *map(str, files), *notes]

        self._write("Dump", "dump to", Path(f"{source.path.stem}-dump"), write)

    def bundle(self) -> None:
        from gpudiag.bundle.listing import packed_text
        from gpudiag.bundle.pack import default_path, write_bundle

        capture = self._source.capture

        def write(path: Path, job: Job) -> list[str]:
            packed = write_bundle(capture, path, progress=partial(job.report, self._show))
            return packed_text(packed).splitlines()

        self._write("Bundle", "bundle as", default_path(capture), write)

    def copy(self) -> None:
        from gpudiag.report.markdown import markdown_report

        def done(text: str) -> None:
            self._explorer.copy_to_clipboard(text)
            size = byte_size(len(text.encode()))
            self._explorer.tell(f"Sent {size} to the clipboard. If it did not arrive: gpudiag report --markdown")

        capture = self._source.capture
        self._start("writing the report", lambda job: markdown_report(capture), done)

    def _start(
        self,
        doing: str,
        work: Callable[[Job], Result],
        done: Callable[[Result], None],
        failed: Callable[[str], None] | None = None,
    ) -> None:
        def end(call: Callable[..., None], outcome: object) -> None:
            self.bisection = None
            self._show("")
            call(outcome)

        self._stop = threading.Event()
        self._work.start(work, partial(end, done), partial(end, failed or self._explorer.complain))
        self._show(doing)

    def _show(self, doing: str) -> None:
        self.doing = doing
        self._explorer.redraw_bars()

    def _look(self, directory: Path) -> None:
        """Reads the running workload's capture, again and again until it ends."""

        def read(job: Job) -> Recorded:
            source = Recorded(Capture(directory), running=True)
            _ = source.capture.output  # here, and not on the interface's thread
            return source

        def again(source: Recorded | str) -> None:
            if isinstance(source, Recorded) and not self._explorer.busy_reading:
                self._explorer.open(source)
            self._explorer.set_timer(_SECONDS_BETWEEN_LOOKS, lambda: stop is self._stop and self._look(directory))

        if self._work.busy:
            stop = self._stop
            self._looking.start(read, again, again)  # a file that is being written may not parse yet

    def _selected(self) -> Subject:
        if not (subject := self._explorer.selected()):
            raise GpudiagError("no kernel is selected")
        return subject

    def _runnable(self) -> Capture:
        capture = self._source.capture
        if not capture.is_local:
            raise GpudiagError("this capture was not recorded here by you, so its command is never run")
        if not capture.run.command:
            raise GpudiagError("this capture does not say what started it")
        return capture

    def _rerun_with(self, variable: str, verb: str, warning: str) -> None:
        self._runnable()
        launch = self._selected().launch
        if not launch.selector:
            raise GpudiagError(f"this launch never reached the GPU, so there is nothing to {verb}")
        choices = {"y": ("every launch", launch.selector.partition("#")[0]), "o": ("only this one", launch.selector)}
        if not launch.symbol:
            choices = {"y": choices["o"]}
        title = f"Run it again and {verb} {kernel_label(launch.symbol, 40)}?"
        self._ask_to_run(title, {key: (text, {variable: term}) for key, (text, term) in choices.items()}, warning)

    def _ask_to_run(self, title: str, choices: dict[str, tuple[str, dict[str, str]]], warning: str = "") -> None:
        """Each choice has its label, and the terms that it adds to the selectors of the run before."""
        from gpudiag.runner.record import RunOptions

        capture = self._runnable()
        run = capture.run

        def controls(key: str) -> dict[str, str]:
            added = choices[key][1]
            terms = {name: [*run.controls.get(name, []), added.get(name, "")] for name in {**run.controls, **added}}
            return {name: ",".join(dict.fromkeys(filter(None, found))) for name, found in terms.items()}

        def page(width: int) -> list[Line]:
            facts = {"with": " ".join(f"{name}={shlex.quote(value)}" for name, value in controls("y").items())}
            return _command_page(capture, run.command, facts, width) + (
                [[], *wrapped(warning, width, "warn")] if warning else []
            )

        def start(key: str) -> None:
            options = RunOptions(
                virtual=run.virtual,
                timeout=run.timeout,
                ir=run.ir,
                controls=controls(key),
                directory=Path(run.directory),
            )
            self.run(run.command, options)

        self._explorer.ask(title, page, [Hint(key, text) for key, (text, _) in choices.items()], start)

    def _bisect(self, capture: Capture, allowed: bool) -> None:
        from gpudiag.bisect.session import bisect

        def show(bisection: Bisection, doing: str) -> None:
            self.bisection = bisection
            self._show("stopping…" if self._stop.is_set() else doing)
            self._explorer.update_view("bisect")

        def work(job: Job) -> Bisection:
            def progress(step: "Progress") -> None:
                job.post(
                    show, msgspec.structs.replace(step.bisection, trials=list(step.bisection.trials)), _doing(step)
                )

            return bisect(capture=capture, consent=lambda risks: allowed, progress=progress, cancel=self._stop)

        def done(bisection: Bisection) -> None:
            self._explorer.update_view("bisect")
            self._explorer.tell(
                f"The bisection {'stopped' if bisection.unfinished else 'ended'} after {counted(bisection.runs, 'run')}."
            )

        self._start("bisecting", work, done)
        self._explorer.action_view("bisect")

    def _write(self, title: str, label: str, default: Path, write: Callable[[Path, Job], list[str]]) -> None:
        def done(texts: list[str]) -> None:
            self._explorer.show_sheet(
                title, lambda width: [line for text in texts for line in wrapped(text, width) or [[]]]
            )

        def start(text: str) -> None:
            if text:
                self._start("writing", partial(write, Path(os.path.expanduser(text))), done)  # noqa: PTH111 (Path's raises)

        self._explorer.prompt(label, start, str(default))


def _command_page(capture: Capture, command: list[str], facts: dict[str, str], width: int) -> list[Line]:
    run = capture.run
    facts = {"in": run.directory, "on": f"the virtual GPU {run.virtual}" if run.virtual else "", **facts}
    lines = labelled("command", [shlex.join(command)], width, "bold", 9)
    lines += [line for label, fact in facts.items() for line in labelled(label, [fact], width, indent=9)]
    return lines + labelled("", ["It gets this terminal's environment, and no input."], width, "dim", 9)


def _doing(step: "Progress") -> str:
    runs = step.bisection.runs + (step.kind == "started")
    total = f" of about {step.expected_runs}" if step.expected_runs > runs else ""
    left = f", {rough_time(step.seconds_left)} left" if step.seconds_left else ""
    return f"bisecting: run {runs}{total}{left}: {step.text}" if runs else step.text
