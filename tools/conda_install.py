"""Installs conda-forge's packages without a conda tool: `conda_install.py PREFIX PACKAGE...`.

It needs py-rattler, and any Python that has that.
"""

import asyncio
import sys
from pathlib import Path


def install(prefix: Path, packages: list[str], platform: str = "linux-64") -> None:
    import rattler

    async def solve_and_install() -> None:
        specs = [rattler.MatchSpec(package) for package in packages]
        # Of the oldest system that Ferrule runs on.
        virtual = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in (("__glibc", "2.28"), ("__linux", "4.18"), ("__unix", "0"))
        ]
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            platforms=[rattler.Subdir(platform), rattler.Subdir("noarch")],
            virtual_packages=virtual,
        )
        await rattler.install(records, prefix, platform=rattler.Subdir(platform))

    asyncio.run(solve_and_install())


if __name__ == "__main__":
    install(Path(sys.argv[1]), sys.argv[2:])
