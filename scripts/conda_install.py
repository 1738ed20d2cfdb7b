"""conda_install.py PREFIX SPEC: install a package from conda-forge where there is no micromamba."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, spec: str) -> None:
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
