"""The variables that select dispatches. The probe's own parser checks them, so there is one grammar."""

import ctypes
import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from gpudiag.errors import UsageError
from gpudiag.native import native_library

SELECTOR_VARIABLES = ("GPUDIAG_SKIP", "GPUDIAG_SERIALIZE", "GPUDIAG_STOP_AFTER", "GPUDIAG_STACKS", "GPUDIAG_SNAPSHOT")


def check_selector(variable: str, selector: str) -> None:
    if error := _probe().gpudiag_selector_error(os.fsencode(selector)):
        raise UsageError(f"{variable}: {os.fsdecode(error)}")


def selectors_in(variables: Mapping[str, str]) -> dict[str, list[str]]:
    """Checks the selectors among these variables, and gives the terms of each."""
    given = {name: variables[name] for name in SELECTOR_VARIABLES if variables.get(name)}
    for name, selector in given.items():
        check_selector(name, selector)
    return {name: _terms(selector) for name, selector in given.items()}


def with_absolute_files(selector: str) -> str:
    """The workload may change its directory before the probe reads an @FILE."""
    terms = (term.strip() for term in selector.split(","))
    return ",".join(f"@{Path(term[1:]).absolute()}" if term.startswith("@") else term for term in terms)


def _terms(text: str) -> list[str]:
    terms = []
    for term in filter(None, map(str.strip, re.split(r"[,\n]", text))):
        terms += _terms(Path(term[1:]).read_text("utf-8-sig", "replace")) if term.startswith("@") else [term]
    return terms


@cache
def _probe() -> ctypes.CDLL:
    probe = ctypes.CDLL(str(native_library("rocm")))
    probe.gpudiag_selector_error.restype = ctypes.c_char_p
    return probe
