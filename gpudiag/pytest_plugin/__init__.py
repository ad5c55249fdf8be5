"""`pytest --gpudiag`. Without the flag, this module is all of gpudiag that pytest loads.

The process that pytest starts, or each worker of pytest-xdist, collects the tests and reports on them (relay.py).
A child process runs them under the probe (child.py, in_child.py), and is replaced when the GPU ends or poisons it.
"""

import os
from collections.abc import Generator

import pytest

CHANNEL_VARIABLE = "GPUDIAG_PYTEST_CHANNEL"
_IS_CHILD = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("gpudiag", "GPU crashes").addoption
    option("--gpudiag", action="store_true", help="Fail the test whose kernel failed, with the verdict, and go on.")
    option("--gpudiag-virtual", metavar="GFX", help="As --gpudiag, on the virtual GPU: gfx900, gfx90a or gfx942.")
    option("--gpudiag-output", metavar="DIR", help="Where each failure leaves its capture. Default: .gpudiag")
    option("--gpudiag-timeout", metavar="S", type=float, help="End a test after S seconds, and say where it hung.")
    option("--gpudiag-skip", metavar="NODEID", action="append", default=[], help="Deselect exactly this test.")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    if channel := os.environ.pop(CHANNEL_VARIABLE, ""):  # a test that runs pytest must not inherit it
        from gpudiag.pytest_plugin.in_child import take_over

        config.stash[_IS_CHILD] = channel
        take_over(config, channel)
    elif config.option.gpudiag_virtual and not hasattr(config, "workerinput"):
        from gpudiag.pytest_plugin.on_virtual_gpu import restart_if_needed

        restart_if_needed(config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    if _IS_CHILD in config.stash:
        return
    if config.option.gpudiag or config.option.gpudiag_virtual:
        from gpudiag.pytest_plugin.relay import Relay
        from gpudiag.pytest_plugin.summary import Summary

        config.pluginmanager.register(Relay(config), "gpudiag-relay")
        config.pluginmanager.register(Summary(), "gpudiag-summary")
    elif "GPUDIAG_OUTPUT" in os.environ:
        from gpudiag.pytest_plugin.timeline import Timeline

        config.pluginmanager.register(Timeline(os.environ["GPUDIAG_OUTPUT"]), "gpudiag-timeline")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if skipped := set(config.option.gpudiag_skip):
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in skipped])
        items[:] = [item for item in items if item.nodeid not in skipped]
