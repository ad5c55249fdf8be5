"""Runs the first sample and writes the interface's first screen to tui.svg: `python docs/screenshot.py`."""

import asyncio
import re
import tempfile
from pathlib import Path

from gpudiag.runner.demo import sample_named
from gpudiag.runner.record import record
from gpudiag.tui.app import Explorer
from gpudiag.tui.recorded import Recorded

SIZE = (136, 32)


async def first_screen(explorer: Explorer) -> str:
    async with explorer.run_test(size=SIZE) as pilot:
        await pilot.pause()
        return explorer.export_screenshot(title="gpudiag demo")


def main() -> None:
    sample = sample_named("column_reduce")
    with tempfile.TemporaryDirectory() as folder:
        capture = record(sample.command, sample.options(Path(folder), quiet=True)).capture
        picture = asyncio.run(first_screen(Explorer(Recorded(capture))))
    # A picture in a README may fetch no font.
    picture = re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    picture = picture.replace("Fira Code,", "DejaVu Sans Mono, Menlo, Consolas,")
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    Path(__file__).with_name("tui.svg").write_text(picture, "utf-8")


if __name__ == "__main__":
    main()
