"""How to start this pytest again, and how to name its tests to another process."""

import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest

from gpudiag.capture.credentials import is_secret_name
from gpudiag.capture.directory import write_whole
from gpudiag.capture.manifest import PRIVATE_PARAMETERS_FILE
from gpudiag.report.suites import Case


def pytest_command(config: pytest.Config) -> list[str]:
    """`python -m` puts the working directory on the path, and the `pytest` script does not."""
    is_on_path = {"", str(config.invocation_params.dir)} & set(sys.path)
    return [sys.executable, *["-P"] * (not is_on_path), "-m", "pytest"]


def name_of(item: pytest.Item) -> str:
    """Without the group that pytest-xdist may have appended."""
    name, _, group = item.nodeid.rpartition("@")
    return name if name and "]" not in group and item.get_closest_marker("xdist_group") else item.nodeid


def note_private_parameters(capture: Path, items: list[pytest.Item]) -> None:
    """A test's name shows a parameter's value, and not that the parameter is called `password`."""
    values = {
        value.encode("unicode_escape").decode()  # as pytest spells it in a name
        for item in items
        for name, value in getattr(getattr(item, "callspec", None), "params", {}).items()
        if isinstance(value, str) and is_secret_name(name)
    }
    if values:
        with suppress(OSError):
            write_whole(capture / PRIVATE_PARAMETERS_FILE, msgspec.json.encode(sorted(values)))


def cases_of(items: list[pytest.Item]) -> dict[str, Case]:
    names = sorted({name_of(item) for item in items})
    return {name: Case(name, "pytest", is_prefix=after.startswith(name)) for name, after in pairwise([*names, ""])}
