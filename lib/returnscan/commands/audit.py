"""Check a function for returns or advantages against the definition, and name its faults.

The file is run as code. The exit status is 1 if there is a fault.
"""

import argparse
import sys
from pathlib import Path

from returnscan import testing
from returnscan.machine import scripts
from returnscan.testing.subject import ESTIMATORS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="FILE.py:FUNCTION", help="its parameters name the inputs it takes")
    parser.add_argument("--estimator", choices=ESTIMATORS, default="gae", help="default: gae")
    parser.add_argument("--axis", type=int, default=0, help="the time axis: 0 for [T, B], or 1 for [B, T]")
    parser.add_argument(
        "--shape", type=shape, metavar="T,B", help="the only shape it takes; a size of None may vary"
    )


def shape(text: str) -> list[int | None]:
    return [None if size.strip() == "None" else int(size) for size in text.strip("(), ").split(",")]


def run(args: argparse.Namespace) -> int:
    file, _, name = args.target.rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError(f"{args.target!r} does not name a function; write it as in mine.py:compute_gae")
    if not Path(file).is_file():
        raise ValueError(f"there is no file {file}")
    # The file may import the project that it is run from, and may parse a command line of its own.
    sys.path.append(str(Path.cwd()))
    arguments, sys.argv = sys.argv, [file]
    try:
        _, names = scripts.run(Path(file).resolve())
    finally:
        sys.argv = arguments
    if not callable(names.get(name)):
        raise ValueError(f"{file} defines no function {name}")
    try:
        report = testing.audit(names[name], estimator=args.estimator, axis=args.axis, shape=args.shape)
    except TypeError as error:
        raise ValueError(str(error)) from error
    print(report)
    return 1 if report.faults else 0
