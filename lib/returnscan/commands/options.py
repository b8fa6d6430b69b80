"""The options that every command which runs notebooks has, and the plan that follows from them."""

import argparse
import math
from pathlib import Path
from typing import Any

from returnscan.machine import device
from returnscan.runner import parameters
from returnscan.workbook.context import places
from returnscan.workbook.timing import store

CELL_TIMEOUT = 1800


def add_run_arguments(parser: argparse.ArgumentParser, profile: str) -> None:
    """The options that pick notebooks and say how they run."""
    parser.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="numbers or names (default: all)")
    add_run_options(parser, profile)


def add_run_options(parser: argparse.ArgumentParser, profile: str) -> None:
    """The options that say how notebooks run."""
    add = parser.add_argument
    add("--profile", choices=places.PROFILES, default=profile, help="default: %(default)s")
    add("--device", choices=device.DEVICES, default="cpu", help="default: %(default)s")
    every = "set a parameter of every notebook that has it; may be repeated"
    add("-p", "--parameter", action="append", default=[], metavar="NAME=VALUE", help=every)
    again = "measure this table again, or `all`, though its code is unchanged; may be repeated"
    add("--remeasure", action="append", default=[], metavar="TABLE", help=again)
    limit = "the limit for one cell, or 0 for none (default: %(default)s)"
    add("--timeout", type=int, default=CELL_TIMEOUT, metavar="SECONDS", help=limit)


def plan(args: argparse.Namespace, names: list[str], **choices: Any) -> tuple[Any, places.Run]:
    """The named notebooks with their parameters, and the record for them, as those options ask."""
    return plan_for(args, parameters.notebooks(names), **choices)


def plan_for(args: argparse.Namespace, sources: list[Path], **choices: Any) -> tuple[Any, places.Run]:
    """`plan`, for notebooks given by their paths."""
    overrides = {"device": args.device} | parameters.parse(args.parameter)
    timeout = args.timeout if args.timeout > 0 else math.inf
    run = places.current()._replace(
        profile=args.profile, remeasure=args.remeasure, timeout=timeout, **choices
    )
    if named := set(args.remeasure) - {"all"}:
        known = {t.name for source, *_, tables in store.everything(run) if source == "fresh" for t in tables}
        if unknown := named - known:
            there = ", ".join(sorted(known)) or "none"
            raise ValueError(f"no table {min(unknown)!r} is stored; there are {there}")
    return parameters.plan(sources, args.profile, overrides), run
