import json
from functools import partial
from pathlib import Path

import pytest

from tests.support.running import gpudiag
from tests.support.tools import hipcc, made_once


@pytest.fixture(scope="session")
def bugs(shared_folder):
    return str(made_once(shared_folder / "bugs", partial(hipcc, Path(__file__).parent / "programs/bugs.hip")))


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
