"""Install micromamba from conda-forge into a folder: install_micromamba.py FOLDER."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(folder: Path) -> None:
    packages = await rattler.solve(
        ["conda-forge"],
        ["micromamba"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1])))
