"""Add returns and advantages to a trajectory file."""

import argparse
import os
import re
import sys
from pathlib import Path
from typing import Any

import jax

from returnscan.trajectories import writing
from returnscan.trajectories.columns import ROLES
from returnscan.trajectories.files import load_tape
from returnscan.trajectories.filler_rows import AUTORESETS
from returnscan.trajectories.returns import LAM, check_factors, with_returns
from returnscan.trajectories.source import MAX_BYTES
from returnscan.trajectories.wording import spelled_for

_LAYOUT = (
    "rewards_on_arrival",
    "single_episode",
    "episode_per_row",
    "episode_per_file",
    "autoreset",
    "time_axis",
)


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?) ?(?:([kmgt])i?)?b?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M or 8G")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def add_reader_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that say how to read a file. `reader_options` collects them."""
    columns = parser.add_argument_group(
        "columns", "Found by their usual names. Name one outright, or '' for none."
    )
    for role, entry in ROLES.items():
        columns.add_argument(f"--{role.replace('_', '-')}", metavar="NAME", help=entry.meaning)
    add = parser.add_argument_group("reading").add_argument
    switch: dict[str, Any] = {"action": "store_true", "default": None}
    add("--rewards-on-arrival", **switch, help="a row holds the reward for reaching it, as in Dreamer")
    add("--single-episode", **switch, help="all rows are one episode")
    add("--episode-per-row", **switch, help="each row is a whole episode, as in a bandit's log")
    add("--episode-per-file", **switch, help="each file of a folder is one episode")
    add("--autoreset", choices=AUTORESETS, help="next-step: the row after an episode's end is a dummy")
    add("--max-bytes", type=_size, metavar="SIZE", help="limit on the unpacked size (default: 2G)")
    add("--encoding", metavar="NAME", help="of a text file (default: UTF-8, UTF-16 or Windows-1252)")
    add("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ',', where numbers leave it in doubt")
    add("--time-axis", type=int, choices=(0, 1), help="which axis of 2-D arrays is time")


def reader_options(args: argparse.Namespace) -> dict[str, Any]:
    """The reader options that were given, as keyword arguments for `read_tape`."""
    names = (*ROLES, *_LAYOUT, "max_bytes", "encoding", "decimal")
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="CSV, TSV, JSON, Parquet, Arrow, NPZ or HDF5: a file or a folder")
    add("--gamma", type=float, required=True, metavar="G", help="the discount")
    add("--lam", type=float, default=LAM, metavar="L", help="the lambda of GAE (default: %(default)s)")
    add("-o", "--output", metavar="OUT", help="in its extension's format (default: CSV on standard output)")
    add("--prefix", default="", metavar="TEXT", help="goes before the new columns' names")
    add("--keep", nargs="*", metavar="NAME", help="read only these columns, and those that are needed")
    add_reader_arguments(parser)


def run(args: argparse.Namespace) -> int:
    check_factors(args.gamma, args.lam)
    jax.config.update("jax_platforms", "cpu")  # so that no accelerator is claimed
    out = None if args.output in (None, "-") else Path(args.output).expanduser()
    save = out and writing.writer(out, Path(args.path).expanduser(), args.max_bytes or MAX_BYTES)
    verbatim = not out or bool({".csv", ".tsv"} & set(map(str.lower, out.suffixes[-2:])))
    with spelled_for("command"):
        frame, tape = load_tape(args.path, keep=args.keep, verbatim=verbatim, **reader_options(args))
        frame = with_returns(frame, tape, args.gamma, args.lam, "auto", args.prefix)
    frame.attrs.clear()
    if save:
        save(frame)
    lam = f", lam {args.lam}" if "value" in tape.columns else "; no values, so no advantage"
    doubts = [f"warning: {doubt}" for doubt in tape.doubts]
    print(*tape.notes, f"gamma {args.gamma}{lam}", *doubts, sep="\n", file=sys.stderr)
    if not save:
        try:
            writing.write_csv(frame, sys.stdout.buffer)
            sys.stdout.flush()
        except BrokenPipeError:  # The reader, such as `head`, has all it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
