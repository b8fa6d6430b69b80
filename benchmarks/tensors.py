"""Masked GAE on tensors whose shape changes at every step, beside the loops over tokens that trainers use.

    python benchmarks/tensors.py [--shapes 200]

A first pass, in which every shape is new, is timed once, with the growth of the process. The workbook's
harness then checks and times further passes, and stores the samples in build/timings.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import psutil
import torch
from torch import Tensor

import returnscan.torch as rt
from returnscan import workbook as wb
from returnscan.workbook.curves import spread

GAMMA, LAM = 1.0, 0.95
Batch = tuple[Tensor, Tensor, Tensor]


def batches(count: int) -> list[Batch]:
    """Rewards, values and masks in different shapes near [16, 1000], with padding and a tool's output."""
    rng, made = np.random.default_rng(0), []
    shapes = [(rows, tokens) for rows in range(12, 21) for tokens in range(900, 1101)]
    for rows, tokens in rng.permutation(shapes)[:count]:
        token, length = np.arange(tokens), rng.integers(tokens // 2, tokens + 1, (rows, 1))
        mask = (token < length) & ((token < length // 3) | (token >= length // 2))
        arrays = (*rng.standard_normal((2, rows, tokens), np.float32), mask.astype(np.int64))
        made.append(tuple(map(torch.from_numpy, arrays)))
    return made


def ours(rewards: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    return rt.gae(rewards, values, last_value=0, gamma=GAMMA, lam=LAM, mask=mask, axis=1)


def tuned_loop(rewards: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The usual loop at its best: time first, rows unbound once, and the mask as a selection."""
    is_there, backwards = mask.bool(), []
    advantage = next_value = torch.zeros(len(rewards))
    steps = zip(*(x.T.contiguous().unbind() for x in (rewards - values, values, is_there)), strict=True)
    for gain, value, there in reversed(list(steps)):
        candidate = gain.add(next_value, alpha=GAMMA).add_(advantage, alpha=GAMMA * LAM)
        advantage, next_value = candidate.where(there, advantage), value.where(there, next_value)
        backwards.append(advantage)
    advantages = torch.stack(backwards[::-1], 1)
    return advantages * is_there, (advantages + values) * is_there


def usual_loop(rewards: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """As trainers write it: a column indexed for each token, and the mask as arithmetic."""
    advantages = torch.empty_like(rewards)
    advantage = next_value = torch.zeros(len(rewards))
    for t in reversed(range(rewards.shape[1])):
        there = mask[:, t]
        candidate = rewards[:, t] + GAMMA * next_value - values[:, t] + GAMMA * LAM * advantage
        advantages[:, t] = advantage = there * candidate + (1 - there) * advantage
        next_value = there * values[:, t] + (1 - there) * next_value
    return advantages * mask, (advantages + values) * mask


WAYS = {"usual loop": usual_loop, "tuned loop": tuned_loop, "returnscan.torch": ours}


def one_pass(way: Callable[..., tuple[Tensor, Tensor]], data: Iterable[Batch]) -> list[np.ndarray]:
    """The results of the last batch. Like a trainer, it keeps none of the others."""
    for batch in data:
        results = way(*batch)
    return [x.numpy() for x in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=5, help="the least number of samples")
    args = parser.parse_args()
    data, process = batches(args.shapes), psutil.Process()

    first = {}
    for name in reversed(WAYS):
        held, began = process.memory_info().rss, time.perf_counter()
        one_pass(WAYS[name], data)
        first[name] = time.perf_counter() - began, (process.memory_info().rss - held) / 1e6

    def race(shapes: int) -> wb.Race:
        return wb.Race({name: partial(one_pass, way, data) for name, way in WAYS.items()})

    samples = wb.benchmark("tensors", race, [{"shapes": args.shapes}], args.repeats)
    milliseconds = samples.assign(ms=1e3 * samples.seconds / args.shapes).groupby("method").ms
    table = milliseconds.median().to_frame("ms a batch")
    table["spread"] = milliseconds.agg(lambda ms: "{:.3f} to {:.3f}".format(*spread(ms)))
    table["first pass, ms a batch"] = [1e3 * first[name][0] / args.shapes for name in table.index]
    table["growth MB"] = [first[name][1] for name in table.index]
    print(table.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
