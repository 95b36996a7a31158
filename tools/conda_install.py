"""Installs conda-forge's packages without a conda tool: `conda_install.py PREFIX PACKAGE...`.

It needs py-rattler, and any Python that has that.
"""

import asyncio
import sys
from pathlib import Path


def install(prefix: Path, packages: list[str]) -> None:
    import rattler

    async def solve_and_install() -> None:
        specs = [rattler.MatchSpec(package) for package in packages]
        virtual = rattler.VirtualPackage.detect()
        await rattler.install(await rattler.solve(["conda-forge"], specs, virtual_packages=virtual), prefix)

    asyncio.run(solve_and_install())


if __name__ == "__main__":
    install(Path(sys.argv[1]), sys.argv[2:])
