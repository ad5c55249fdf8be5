"""The child's side: runs the tests that it is asked for, and sends back what pytest says of each."""

import socket
import warnings
from collections.abc import Generator
from multiprocessing.connection import Connection
from typing import Any

import pytest

# The parent does all of this, once.
_OPTIONS = {
    "numprocesses": 0, "dist": "no", "distload": False, "tx": [], "looponfail": False, "maxfail": 0, "lf": False,
    "failedfirst": False, "stepwise": False, "stepwise_skip": False, "cacheclear": False, "xmlpath": None,
    "htmlpath": None, "report_log": None, "pastebin": None, "continue_on_collection_errors": True,
}  # fmt: skip


def take_over(config: pytest.Config, channel: str) -> None:
    vars(config.option).update(_OPTIONS)
    config.pluginmanager.register(_Worker(config, channel), "gpudiag-worker")


class _Worker:
    def __init__(self, config: pytest.Config, channel: str) -> None:
        self._config, self._shared_output = config, False
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(channel)
        self._parent = Connection(self._socket.dup().detach())
        self._settings = self._parent.recv()
        config.option.basetemp = self._settings["basetemp"]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config = self._config
        if worker := self._settings["worker"]:  # for fixtures such as worker_id
            vars(config).update(workerinput=worker, workeroutput={})
        named = {item.nodeid: item for item in session.items}

        def find(name: str, position: int, count: int) -> pytest.Item | None:
            """A parameter's id may differ from one process to the next."""
            return named.get(name) or (session.items[position] if count == len(session.items) else None)

        self._parent.send(("ready",))
        while isinstance(request := self._parent.recv(), tuple):
            if item := find(*request[0]):
                config.hook.pytest_runtest_protocol(item=item, nextitem=request[1] and find(*request[1]))
            self._parent.send(("done", item is not None, session.shouldstop))
        session.testsfailed = int(request)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        """The files that catch a test's output have no name, and the runtime's last words would die with them."""
        if not self._shared_output:
            self._shared_output = True
            self._parent.send(("output",))
            socket.send_fds(self._socket, [b"."], [1, 2])

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self._parent.send(("report", _plain(data)))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            said = warning_message
            self._parent.send(("warning", str(said.message), said.category.__name__, said.filename, said.lineno))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        reason = excinfo.value
        self._parent.send(("exit", getattr(reason, "msg", "KeyboardInterrupt"), getattr(reason, "returncode", None)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        """The parent alone remembers which tests failed: pytest's cache leaves that to it in a worker."""
        vars(self._config).setdefault("workerinput", {"workerid": "master"})
        return (yield)


def _plain(value: Any) -> Any:
    """A test may record any object as a property."""
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value if type(value) in (str, int, float, bool, bytes, type(None)) else str(value)
