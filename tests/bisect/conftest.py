import fcntl
import json
import os
from pathlib import Path

import pytest

from tests.support.probed import hipcc
from tests.support.running import gpudiag


@pytest.fixture(scope="session")
def bugs(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    program = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "bugs"
    with program.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            hipcc(Path(__file__).parent / "programs/bugs.hip", program)
    return str(program)


@pytest.fixture
def bisected(tmp_path, monkeypatch):
    """Runs `gpudiag bisect --json` in an empty folder, on the virtual GPU unless it is given --from."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, gpu="gfx90a"):
        virtual = [] if "--from" in arguments else ["--virtual", gpu]
        result = json.loads(gpudiag("bisect", "--json", *virtual, *arguments, status=status).stdout)
        result["named"] = [(culprit["role"], culprit["selector"]) for culprit in result["culprits"]]
        return result

    return run
