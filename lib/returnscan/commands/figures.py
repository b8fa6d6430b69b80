"""Run the stale notebooks, and write build/notebooks, build/figures and build/html."""

import argparse

from returnscan import commands
from returnscan.runner.figures import figures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands.add_run_arguments(parser, "quick")
    parser.add_argument("--force", action="store_true", help="also run those that are up to date")


def run(args: argparse.Namespace) -> int:
    return 1 if figures(*commands.plan(args, args.notebooks), force=args.force) else 0
