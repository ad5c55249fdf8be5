"""Installs each CPython whose frames the probe reads, and links them all into the folder given."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(version: str, links: Path) -> None:
    prefix = links.with_name(f"python-{version}")
    with_the_gil = f"python_abi {version}.* *_cp{version.replace('.', '')}"
    wanted = [f"python={version}", with_the_gil]
    packages = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, prefix, show_progress=False)
    (links / f"python{version}").symlink_to(prefix / f"bin/python{version}")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    for minor in range(10, 15):
        if not (folder / f"python3.{minor}").exists():
            asyncio.run(install(f"3.{minor}", folder))
    os._exit(0)  # rattler's threads can abort an interpreter that is shutting down
