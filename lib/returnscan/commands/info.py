"""Show the versions, the device, and whether each kernel runs, or why not."""

import argparse

import jax

from returnscan.backend import cpu, cuda
from returnscan.machine import device, installation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    kernel = cpu.status()
    available = f"{kernel.isa} (this CPU runs {', '.join(kernel.isas)})"
    opt_in = f'{cuda.build_record()}; runs for method="native" only'
    facts = {
        "versions": ", ".join(f"{name} {version}" for name, version in installation.versions().items()),
        "commit": installation.commit() or "not recorded by this install",
        "device": f"{jax.default_backend()} x {jax.device_count()}: {device.hardware()}",
        "native kernel": available if kernel.available else f"not available: {kernel.reason}",
        "CUDA kernel": opt_in if cuda.status().available else f"not available: {cuda.status().reason}",
    }
    for name, value in (facts | _about_the_workbook()).items():
        print(f"{name + ':':15}{value}")
    return 0


def _about_the_workbook() -> dict[str, str]:
    try:
        from returnscan.workbook.context import places
    except ModuleNotFoundError as missing:
        return {"workbook": f"not available: {installation.how_to_get_workbook(missing)}"}
    return {"workbook": str(places.current().home), "results": str(places.build())}
