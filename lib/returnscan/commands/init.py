"""Lay out an editable copy of the notebooks and their data."""

import argparse
import shutil
from pathlib import Path

from returnscan.workbook.context import places


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="made if it does not exist")


def run(args: argparse.Namespace) -> int:
    parts = ("notebooks", "data")
    if taken := [str(args.folder / part) for part in parts if (args.folder / part).exists()]:
        raise ValueError(f"{taken[0]} exists already; choose another folder")
    for part in parts:
        # copyfile leaves the permissions behind, so that a read-only install gives editable files.
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(
            places.shipped() / part, args.folder / part, ignore=hidden, copy_function=shutil.copyfile
        )
    print(f"Copied the workbook. In {args.folder}/ run `returnscan figures` or `jupyter lab notebooks`.")
    return 0
