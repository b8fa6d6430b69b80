"""Time random Lost Cities games on the default device, beside the plain Python engine."""

import argparse
from collections.abc import Callable
from functools import partial

import jax

from returnscan.workbook import time_calls

from . import plain
from .random_play import MAX_TURNS, rollout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag, default, meaning in [
        ("--batch-size", 8192, "games played side by side"),
        ("--steps", 256, "timed turns in each"),
        ("--warmup-steps", 32, "turns played before the timed ones"),
        ("--python-steps", 50_000, "turns timed on the plain Python engine; 0 leaves it out"),
        ("--seed", 0, "seed of the deals and the actions"),
    ]:
        parser.add_argument(
            flag, type=int, default=default, metavar="N", help=f"{meaning} (default {default})"
        )


def run(args: argparse.Namespace) -> int:
    for name, least in {"batch_size": 1, "steps": 1, "warmup_steps": 0, "python_steps": 0, "seed": 0}.items():
        if not least <= getattr(args, name) < 2**31:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} must be at least {least} and below 2**31, got {getattr(args, name)}")
    try:
        seconds = _time_engines(args)
    except jax.errors.JaxRuntimeError as error:
        if "out of memory" not in str(error).lower():
            raise
        size = f"{args.batch_size} games of {max(args.steps, args.warmup_steps)} steps"
        raise ValueError(f"{size} do not fit in memory; lower --batch-size or the steps") from error
    elapsed = seconds["jax"]
    rate = args.batch_size * args.steps / elapsed
    print(f"backend={jax.default_backend()}")
    print(f"batch_size={args.batch_size}")
    print(f"steps={args.steps}")
    print(f"elapsed_sec={elapsed:.6f}")
    print(f"steps_per_sec={rate:.0f}")
    if args.python_steps:
        python_rate = args.python_steps / seconds["python"]
        print(f"python_steps_per_sec={python_rate:.0f}")
        print(f"speedup={rate / python_rate:.1f}")
    return 0


def _time_engines(args: argparse.Namespace) -> dict[str, float]:
    warmup_key, key = jax.random.split(jax.random.key(args.seed))
    start = rollout(warmup_key, args.batch_size, args.warmup_steps).state
    calls: dict[str, Callable[[], object]] = {
        "jax": partial(rollout, key, args.batch_size, args.steps, start=start)
    }
    if args.python_steps:
        calls["python"] = lambda: len(plain.rollout(args.seed, args.python_steps, MAX_TURNS))
    return time_calls(calls, repeats=3).groupby("label")["seconds"].median().to_dict()
