"""Each estimator and kind of input against one elementwise pass, and the main estimators against rlax.

    python benchmarks/family.py [--only gae retrace] [--shapes '[[2048, 64], [65536]]']

The workbook's harness checks and times them, and stores the samples in build/timings. Set RETURNSCAN_ISA for
another instruction set.
"""

import argparse
import json
import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import returnscan as rs
from returnscan import workbook as wb
from returnscan.workbook.peers import jobs, measure, targets
from returnscan.workbook.peers.jobs import GAMMA, LAM, LIMIT, OURS

SHAPES = [[2048, 64], [128, 4096], [256, 8192], [16384, 16], [65536], [1000000], [5000000]]
AGAINST_RLAX = ["gae", "gae gradient", "vtrace", "retrace", "gae by serial"]
PLAIN = "plain gae"
Inputs = dict[str, Any]


def gae(x: Inputs, **options: Any) -> jax.Array:
    return rs.gae(**{"gamma": GAMMA, "lam": LAM} | x | options).advantages


def backward(x: Inputs, **options: Any) -> Any:
    """With the rewards standing in for the gradient that arrives."""
    _, pull = jax.vjp(lambda r, v: gae(x | {"rewards": r, "values": v}, **options), x["rewards"], x["values"])
    return pull(x["rewards"])


def estimator(function: Callable[..., Any], **factors: float) -> Callable[..., Any]:
    return lambda x, **options: function(**x, gamma=GAMMA, **factors, **options)


def paths(shape: list[int]) -> dict[str, tuple[Callable[..., Any], Inputs]]:
    """Each path's function and inputs."""
    data, random = jobs.rollout(shape), np.random.default_rng(0)

    def some(*names: str) -> Inputs:
        return {name: data[name] for name in ("rewards", "terminated", *names)}

    plain, mask = some("values"), random.random(shape) < 0.75
    narrow = {name: data[name].astype(jnp.bfloat16) for name in ("rewards", "values")}
    apart = {"values": data["values"][:-1], "last_value": data["values"][-1]}
    ids = np.cumsum(data["terminated"], 0, dtype=np.int32)
    # One reward in 1,000 steps, between which the advantages decay through the denormal numbers.
    sparse = {name: np.zeros_like(x) for name, x in plain.items()}
    sparse["rewards"][::-1000] = 1
    return {
        "retrace": (estimator(rs.retrace, lam=LAM), some("q_values", "next_values", "log_ratios")),
        "accumulated_return": (estimator(rs.accumulated_return), some()),
        "bfloat16": (gae, plain | narrow),
        "vtrace": (estimator(rs.vtrace), some("values", "log_ratios")),
        "eligibility_trace": (
            estimator(rs.eligibility_trace, lam=LAM),
            {"x": data["rewards"], "terminated": data["terminated"]},
        ),
        "mask": (gae, plain | {"mask": mask}),
        "gamma for each step": (gae, plain | {"gamma": random.uniform(0.9, 1, shape).astype(np.float32)}),
        "float flags": (gae, plain | {"terminated": data["terminated"].astype(np.float32)}),
        "backward pass": (backward, plain),
        "one long episode": (partial(gae, lam=0.91), sparse),
        "last_value": (gae, plain | apart),
        "packed and masked": (gae, {"rewards": data["rewards"], "segment_ids": ids, "mask": mask} | apart),
        PLAIN: (gae, plain),
    }


def elementwise(x: Inputs, length: int, outputs: int) -> Any:
    """As many float32 outputs as the path has, from every element of its inputs."""
    arrays = [array[:length].astype(jnp.float32) for name, array in x.items() if name != "last_value"]
    return [sum(arrays[1:], arrays[0]), arrays[0] - arrays[-1]][:outputs]


def race(job: str, shape: str, **_: Any) -> wb.Race:
    size = json.loads(shape)
    known = paths(size)
    function, inputs = known[job]
    expected = function(inputs, method="serial")
    limit = partial(elementwise, length=size[0], outputs=len(jax.tree.leaves(expected)))
    baselines = {LIMIT: (limit, inputs)}
    if job in ("last_value", "packed and masked"):
        baselines[PLAIN] = known[PLAIN]
    contenders = {name: wb.Contender(jobs.jitted(name, *work).call, None) for name, work in baselines.items()}
    return wb.Race({OURS: jobs.jitted(OURS, function, inputs).call} | contenders, expected)


def ratios(samples: pd.DataFrame, over: str, under: str) -> pd.DataFrame:
    """One contender's median time over another's, each in its faster layout, with the mean over shapes."""
    medians = samples.groupby(["job", "shape", "method"], sort=False).seconds.median().reset_index()
    medians["contender"] = medians.method.str.removesuffix(", time last")
    best = medians.pivot_table("seconds", ["job", "shape"], "contender", "min", sort=False)
    table = (best[over] / best[under]).dropna().reset_index().pivot_table(0, "job", "shape", sort=False)
    return table.assign(mean=table.apply(targets.mean, axis=1)).round(2)


def main() -> None:
    names = list(paths([1]))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=[*names, *AGAINST_RLAX], default=[*names, *AGAINST_RLAX])
    parser.add_argument("--shapes", type=json.loads, default=SHAPES)
    options = parser.parse_args()
    wb.start("cpu")
    warnings.filterwarnings("ignore", ".*but that row is masked")  # The random masks hide some flags.
    print(wb.hardware())

    def cells(among: list[str]) -> list[dict[str, Any]]:
        chosen = [(job, shape) for job in among if job in options.only for shape in options.shapes]
        return [{"job": job, "shape": str(shape), "steps": math.prod(shape)} for job, shape in chosen]

    if cells(names):
        samples = wb.benchmark("family", race, cells(names), 7)
        print(f"\nTime over the elementwise pass's\n{ratios(samples, OURS, LIMIT).to_string()}")
        if PLAIN in set(samples.method):
            print(f"\nTime over plain GAE's\n{ratios(samples, OURS, PLAIN).to_string()}")
    if cells(AGAINST_RLAX):
        samples = wb.benchmark("family_rlax", partial(measure.contest, ["rlax"]), cells(AGAINST_RLAX), 7)
        print(f"\nSpeed over rlax\n{ratios(samples, 'rlax', OURS).to_string()}")


if __name__ == "__main__":
    main()
