"""Run the stale notebooks, and write build/notebooks, build/figures and build/html."""

import argparse

from returnscan.commands import options
from returnscan.runner.figures import figures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run_arguments(parser, "quick")
    parser.add_argument("--force", action="store_true", help="also run those that are up to date")


def run(args: argparse.Namespace) -> int:
    return 1 if figures(*options.plan(args, args.notebooks), force=args.force) else 0
