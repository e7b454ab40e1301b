"""Run by conda.py, with py-rattler at hand: CHANNEL PREFIX SCRATCH with-dependencies|alone NAME=VERSION..."""

import asyncio
import importlib
import os
import pathlib
import sys


async def _install(channel: str, prefix: str, scratch: str, mode: str, *pins: str) -> None:
    rattler = importlib.import_module("rattler")  # by name, because jaild's own environment does not hold it
    records = await rattler.solve(
        [channel],
        [pin.replace("=", "==") for pin in pins],
        gateway=rattler.Gateway(cache_dir=f"{scratch}/index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    if mode == "alone":
        names = {pin.partition("=")[0] for pin in pins}
        records = [record for record in records if record.name.normalized in names]
    megabytes = sum(record.size or 0 for record in records) >> 20
    print(f"downloading {len(records)} package(s), {megabytes} MiB", file=sys.stderr, flush=True)
    await rattler.install(
        records,
        prefix,
        cache_dir=pathlib.Path(scratch, "packages"),
        execute_link_scripts=False,
        show_progress=False,
    )


if __name__ == "__main__":
    try:
        asyncio.run(_install(*sys.argv[1:]))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # the library's threads may still be running, and must not meet a finalized interpreter
