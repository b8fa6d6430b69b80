"""Measure this device afresh, into one timing file that can be committed or sent."""

import argparse
import math
import os
import time
from pathlib import Path

from returnscan.commands import options
from returnscan.runner.measure import GRID_NOTEBOOK, measure
from returnscan.workbook.context import places


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run_arguments(parser, "full")
    add = parser.add_argument
    add(
        "--grid-only",
        action="store_true",
        help="record the two grids alone; needs only JAX, NumPy and pandas",
    )
    first = "first time GAE on five [B, T] shapes, plain and masked, and on tensors if PyTorch is installed"
    add("--time-last", action="store_true", help=first)
    budget = "end within this time, keeping and adding to what the same code has measured"
    add("--budget", type=float, default=math.inf, metavar="SECONDS", help=budget)
    add("--cores", type=int, metavar="N", help="use N of the CPU's cores")
    add("--isa", choices=("avx512", "avx2", "portable"), help="the kernel's instruction set")
    add("--into", type=Path, metavar="DIR", help="default: data/timings in a workbook, else build/timings")


def run(args: argparse.Namespace) -> int:
    if args.grid_only and args.notebooks:
        raise ValueError("--grid-only runs no notebook; leave out one or the other")
    if not args.budget > 0:
        raise ValueError(f"--budget is {args.budget:g}; it must be a positive number of seconds")
    workbook = places.enclosing()
    into = args.into or (workbook / "data" / "timings" if workbook else places.current().timings)
    deadline = time.time() + args.budget - time.process_time() - 3  # less the time to start, and to stop
    names = [GRID_NOTEBOOK] if args.grid_only else args.notebooks
    plan, record = options.plan(args, names, timings=into.resolve(), deadline=deadline)
    if args.time_last and not any(source.stem == GRID_NOTEBOOK for source in plan):
        raise ValueError(f"--time-last is timed with the grids, so name {GRID_NOTEBOOK} too, or no notebook")
    if args.budget == math.inf and not args.remeasure:
        record = record._replace(remeasure=("all",))
    platform = next(iter(plan.values())).get("device", args.device)
    if (args.cores or args.isa) and platform != "cpu":
        raise ValueError("--cores and --isa describe a CPU; leave them out on another device")
    # The processes that measure inherit the cores and the environment.
    if args.cores is not None:
        _keep_cores(args.cores)
    if args.isa:
        os.environ["RETURNSCAN_ISA"] = args.isa
    print(f"Wrote {os.path.relpath(measure(plan, record, platform, args.isa, args.time_last))}")
    return 0


def _keep_cores(count: int) -> None:
    if not hasattr(os, "sched_setaffinity"):
        raise ValueError("--cores needs CPU affinity, which this system does not offer")
    allowed = sorted(os.sched_getaffinity(0))
    if not 1 <= count <= len(allowed):
        raise ValueError(f"--cores is {count}; this process may use 1 to {len(allowed)}")
    os.sched_setaffinity(0, allowed[:count])
