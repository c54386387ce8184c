"""Installs conda-forge packages where micromamba is absent: PREFIX PACKAGE..."""

import asyncio
import os
import sys

import rattler


async def main(prefix, *packages):
    records = await rattler.solve(
        ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
# The thread that reported the result may still be inside Python, and crashes if Python shuts down around it.
os._exit(0)
