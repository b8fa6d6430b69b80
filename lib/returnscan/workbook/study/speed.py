"""How long functions take by the length of their input, with or without their gradients."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from returnscan.machine.device import hardware
from returnscan.scan.operator import Tree
from returnscan.workbook import checks, paper
from returnscan.workbook.drawing import figures
from returnscan.workbook.drawing.prose import listed
from returnscan.workbook.study.comparison import (
    Functions,
    named_leaves,
    positions_of_numbers,
    require_functions,
)
from returnscan.workbook.timing import statistics
from returnscan.workbook.timing.harness import Contender
from returnscan.workbook.timing.schedule import benchmark

VALUES, GRADIENT = "values", "values and gradient"

_TIMED_TOLERANCE = 1e-3  # the library's own bound for long episodes in float32


def timing_curves(
    name: str,
    contenders: Functions,
    example: Callable[[int], tuple[Tree, ...]],
    lengths: Sequence[int],
    /,
    repeats: int = 5,
    *,
    with_gradient: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Time each JAX function on the arguments `example(length)`, and show its curve against the first one's.

    Each is jitted, and its arguments are on the device. The samples are stored and returned as by
    `benchmark`, with the columns `length` and `agrees`. That is false, and the point is crossed out, where a
    result differs from the first function's by more than 0.001 of the largest value. `name` names the table
    and the figure.

    `with_gradient` also times the gradient of the sum of the squared results, in all arguments that are
    floats but not flags. The column `computes` then says "values" or "values and gradient".
    """
    require_functions(contenders)
    require_lengths("lengths", lengths)
    jax.clear_caches()  # JAX would reuse its trace of a function whose helper has been edited since.
    baseline, compiled = next(iter(contenders)), {label: jax.jit(one) for label, one in contenders.items()}

    def race(length: int, computes: str = VALUES) -> dict[str, Contender]:
        arguments = example(length)
        if not isinstance(arguments, tuple):
            raise TypeError(f"example gave a {type(arguments).__name__}; it must give a tuple of arguments")
        arguments = jax.device_put(arguments)
        calls = {label: partial(function, *arguments) for label, function in compiled.items()}

        def facts(label: str) -> dict[str, bool]:
            error = checks.error(named_leaves(calls[label]()), named_leaves(calls[baseline]()))
            return {"agrees": error <= _TIMED_TOLERANCE}

        timed = (
            calls if computes == VALUES else {k: _gradient_call(f, arguments) for k, f in contenders.items()}
        )
        return {label: Contender(call, None, partial(facts, label)) for label, call in timed.items()}

    cells: list[dict[str, Any]] = [{"length": length} for length in lengths]
    if with_gradient:
        cells = [cell | {"computes": computes} for computes in (VALUES, GRADIENT) for cell in cells]
    samples = benchmark(name, race, cells, repeats, contenders=list(contenders), **settings)

    types = {str(x.dtype) for x in jax.tree.leaves(jax.device_put(example(min(lengths))))}
    workload = f"The inputs are of type {listed(sorted(types))}."
    caption = (
        f"Lines are the median times of compiled calls, and bands hold the middle 80% of the samples. The "
        f"dashed line is `{baseline}`. The times were measured on {hardware()}."
    )
    alt = f"Time, and speed against {baseline}, by the number of rows, for {', '.join(contenders)}."
    drawing = partial(draw, samples, list(contenders))
    figures.show(drawing, name, alt=alt, caption=caption, timings=samples, workload=workload)
    return samples


def require_lengths(name: str, lengths: Sequence[int]) -> None:
    if not len(lengths) or not all(isinstance(length, int | np.integer) and length > 0 for length in lengths):
        raise ValueError(f"{name} is {lengths!r}; it must list whole numbers from 1 up")


def _gradient_call(function: Callable[..., Tree], arguments: tuple[Tree, ...]) -> Callable[[], Any]:
    leaves, tree = jax.tree.flatten(arguments)

    def loss(varied: dict[int, Any], leaves: list[Any]) -> Any:
        results = function(*jax.tree.unflatten(tree, [varied.get(i, x) for i, x in enumerate(leaves)]))
        return sum((jnp.square(x).sum() for x in named_leaves(results).values()), 0.0)

    return partial(
        jax.jit(jax.value_and_grad(loss)), {i: leaves[i] for i in positions_of_numbers(leaves)}, leaves
    )


def draw(samples: pd.DataFrame, order: list[str]) -> Any:
    """Each contender's time, and its speed against the first. A column with gradients has times alone."""
    from returnscan.workbook.drawing import plots

    samples = samples if "computes" in samples else samples.assign(computes="")
    drawn = statistics.speedup(samples, order[0], ["length", "computes"])
    drawn = drawn.assign(microseconds=drawn["seconds"] * 1e6)
    drawn = drawn.sort_values("method", key=lambda names: names.map(order.index), kind="stable")
    labels = {"microseconds": "time for one call (µs)", "speedup": f"speed-up over {order[0]}"}
    jobs = [job for job in ("", VALUES, GRADIENT) if (drawn["computes"] == job).any()]
    if len(jobs) == 1:
        figure, axes = paper.subplots(1, 2, height=2.8 if paper.in_column() else 3.4, sharex=True)
    elif paper.in_column():
        del labels["speedup"]
        figure, axes = paper.subplots(2, 1, height=3.8, sharex=True, sharey=True)
    else:
        figure, axes = paper.subplots(2, 2, height=5.2, sharex=True, sharey="row")

    for axis, (column, job) in zip(axes.flat, ((c, job) for c in labels for job in jobs), strict=True):
        own = drawn[drawn["computes"] == job]
        plots.lines(axis, own, x="length", y=column)
        axis.lines[0].set(linestyle="--", zorder=3)
        wrong = own[~own["agrees"]].groupby(["method", "length"], as_index=False).median(numeric_only=True)
        if len(wrong):
            axis.plot(wrong["length"], wrong[column], "kx", ms=11, label="another result")
        axis.set(xscale="log", yscale="log", xlabel="length (rows)", ylabel=labels[column], title=job)
        plots.plain_ticks(axis.xaxis, axis.yaxis)
        if len(jobs) > 1:
            axis.label_outer()
    plots.legend(figure, 6)
    return figure
