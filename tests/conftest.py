import fcntl
import os

import pytest

from gpudiag.capture.store import open_capture
from tests.support.running import record_sample


@pytest.fixture(scope="session")
def sample_capture(tmp_path_factory):
    """`sample_capture("column_reduce")`: recorded once for the whole run, on any worker. Do not change it."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "samples"
    shared.mkdir(exist_ok=True)

    def capture(name):
        with (shared / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (shared / name).exists():
                record_sample(name, shared / name)
        return open_capture(shared / name)

    return capture


def pytest_sessionfinish(session):
    """CI installs everything that a test can need, so a skip there is a test that silently went missing."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("GPUDIAG_TESTS_MUST_RUN") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
