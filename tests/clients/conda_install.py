"""Installs conda-forge packages where micromamba is absent: PREFIX PACKAGE..."""

import asyncio
import sys

import rattler


async def main(prefix, *packages):
    records = await rattler.solve(
        ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
