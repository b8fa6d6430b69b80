"""Functions that should give one answer: whether they do, in float64, and how long each takes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from returnscan.arrays.jax_versions import enable_x64
from returnscan.machine.device import hardware
from returnscan.scan.operator import Tree
from returnscan.workbook import checks
from returnscan.workbook.drawing import figures
from returnscan.workbook.timing.harness import Contender
from returnscan.workbook.timing.schedule import benchmark

Functions = Mapping[str, Callable[..., Tree]]

_TIMED_TOLERANCE = 1e-3  # the library's own bound for long episodes in float32


def compare(contenders: Functions, *inputs: Tree, tolerance: float = 1e-6) -> pd.DataFrame:
    """Hold each JAX function against the first, on `inputs` in float64: a row for each of the others.

    `values` is the error of the worst output, as a share of its largest value. `gradients` is that of the
    gradient of a random sum of the outputs, in all inputs that are floats but not flags. `fault` says what
    differs by more than `tolerance`, and is "" if nothing does.
    """
    _require_functions(contenders)
    with enable_x64():
        leaves, tree = jax.tree.flatten(in_float64(inputs))
        varied = {i: leaves[i] for i in positions_of_numbers(leaves)}

        def run(function: Callable[..., Tree]) -> tuple[dict[str, Any], np.ndarray]:
            def weighted(varied: dict[int, Any], leaves: list[Any]) -> tuple[Any, dict[str, Any]]:
                outputs = _named(
                    function(*jax.tree.unflatten(tree, [varied.get(i, x) for i, x in enumerate(leaves)]))
                )
                weights = np.random.default_rng(0).standard_normal
                return sum(((x * weights(x.shape)).sum() for x in outputs.values()), 0.0), outputs

            gradients, outputs = jax.jit(jax.grad(weighted, has_aux=True))(varied, leaves)
            return jax.device_get(outputs), np.concatenate([[], *map(np.ravel, _named(gradients).values())])

        (_, (values, gradients)), *others = ((name, run(function)) for name, function in contenders.items())
    rows = {}
    for name, (own_values, own_gradients) in others:
        errors = checks.error(own_values, values), checks.error(own_gradients, gradients)
        fault = "the gradients differ" if errors[1] > tolerance else ""
        try:
            checks.agree(own_values, values, tolerance)
        except AssertionError as difference:
            fault = str(difference)
        rows[name] = (*errors, fault)
    return pd.DataFrame(rows.values(), pd.Index(rows, name="method"), ["values", "gradients", "fault"])


def timing_curves(
    name: str,
    contenders: Functions,
    example: Callable[[int], tuple[Tree, ...]],
    lengths: Sequence[int],
    /,
    repeats: int = 5,
    **settings: Any,
) -> pd.DataFrame:
    """Time each JAX function on the arguments `example(length)`, and show its curve against the first one's.

    Each is jitted, and its arguments are on the device. The samples are stored and returned as by
    `benchmark`, with the columns `length` and `agrees`. That is false, and the point is crossed out, where a
    result differs from the first function's by more than 0.001 of the largest value. `name` names the table
    and the figure.
    """
    from returnscan.workbook import paper
    from returnscan.workbook.drawing import plots
    from returnscan.workbook.timing import statistics

    _require_functions(contenders)
    if not len(lengths) or not all(isinstance(length, int | np.integer) and length > 0 for length in lengths):
        raise ValueError(f"lengths is {lengths!r}; it must list whole numbers from 1 up")
    baseline, compiled = next(iter(contenders)), {label: jax.jit(one) for label, one in contenders.items()}

    def race(length: int) -> dict[str, Contender]:
        arguments = example(length)
        if not isinstance(arguments, tuple):
            raise TypeError(f"example gave a {type(arguments).__name__}; it must give a tuple of arguments")
        arguments = jax.device_put(arguments)
        calls = {label: partial(function, *arguments) for label, function in compiled.items()}

        def facts(label: str) -> dict[str, bool]:
            return {
                "agrees": checks.error(_named(calls[label]()), _named(calls[baseline]())) <= _TIMED_TOLERANCE
            }

        return {label: Contender(call, None, partial(facts, label)) for label, call in calls.items()}

    cells = [{"length": length} for length in lengths]
    samples = benchmark(name, race, cells, repeats, contenders=list(contenders), **settings)
    drawn = statistics.speedup(samples, baseline, ["length"]).assign(microseconds=samples["seconds"] * 1e6)
    drawn = drawn.sort_values("method", key=lambda names: names.map(list(contenders).index), kind="stable")
    wrong = drawn[~drawn["agrees"]].groupby(["method", "length"], as_index=False).median(numeric_only=True)

    def draw() -> Any:
        figure, panels = paper.subplots(1, 2, height=2.8 if paper.in_column() else 3.4, sharex=True)
        labels = {"microseconds": "time for one call (µs)", "speedup": f"speed over {baseline}"}
        for axis, (column, label) in zip(panels, labels.items(), strict=True):
            plots.lines(axis, drawn, x="length", y=column)
            axis.lines[0].set_linestyle("--")
            if len(wrong):
                axis.plot(wrong["length"], wrong[column], "kx", ms=11, label="another result")
            axis.set(xscale="log", yscale="log", xlabel="length (rows)", ylabel=label)
            plots.plain_ticks(axis.xaxis, axis.yaxis)
        plots.legend(figure, 6)
        return figure

    types = {str(x.dtype) for x in jax.tree.leaves(jax.device_put(example(min(lengths))))}
    workload = f"{name}, on arguments of {', '.join(sorted(types))}."
    caption = f"""Medians of compiled calls on {hardware()}, in bands that hold the middle 80% of the samples.
        In the second panel, a curve below 1 is slower than `{baseline}`."""
    alt = f"Time, and speed against {baseline}, by the number of rows, for {', '.join(contenders)}."
    figures.show(draw, name, alt=alt, caption=" ".join(caption.split()), timings=samples, workload=workload)
    return samples


def in_float64(tree: Tree) -> Tree:
    """A pytree with its floats widened."""

    def widened(x: Any) -> Any:
        if not jnp.issubdtype(jnp.result_type(x), jnp.inexact):
            return x
        return np.asarray(x, complex if np.iscomplexobj(x) else float)

    return jax.tree.map(widened, tree)


def positions_of_numbers(leaves: list[Any]) -> list[int]:
    """Which leaves are floats. Those that hold 0 and 1 and nothing else are flags, unless all are such."""
    floats = [i for i, x in enumerate(leaves) if jnp.issubdtype(jnp.result_type(x), jnp.inexact)]
    return [i for i in floats if np.unique(leaves[i]).tolist() != [0, 1]] or floats


def _named(result: Tree) -> dict[str, Any]:
    """A result's leaves as real numbers, under their paths."""

    def real(x: Any) -> Any:
        if jnp.issubdtype(jnp.result_type(x), jax.dtypes.prng_key):
            x = jax.random.key_data(x)
        return jnp.asarray(jnp.stack([x.real, x.imag], -1) if jnp.iscomplexobj(x) else x, float)

    return {f"result{jax.tree_util.keystr(path)}": real(x) for path, x in jax.tree.leaves_with_path(result)}


def _require_functions(contenders: Functions) -> None:
    if (
        not isinstance(contenders, Mapping)
        or len(contenders) < 2
        or not all(map(callable, contenders.values()))
    ):
        raise TypeError("contenders must be a dict of two or more functions, as in {'loop': f, 'mine': g}")
