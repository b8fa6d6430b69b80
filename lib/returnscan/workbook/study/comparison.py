"""Whether functions that should give one answer do so, in values and gradients, in float64."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from returnscan.arrays.jax_versions import enable_x64
from returnscan.scan.operator import Tree
from returnscan.workbook import checks

Functions = Mapping[str, Callable[..., Tree]]
Leaves = dict[str, Any]

_NUDGE = 1e-5  # far above float64's rounding, and small enough to keep every sign


class Difference(NamedTuple):
    """How a function differs from the first. With `has_ties`, its gradients agree only after a nudge."""

    values: float
    gradients: float
    fault: str
    has_ties: bool
    got: Leaves
    want: Leaves


def compare(contenders: Functions, *inputs: Tree, tolerance: float = 1e-6) -> pd.DataFrame:
    """Hold each JAX function against the first, on `inputs` in float64: a row for each of the others.

    `values` is the error of the worst output, as a share of its largest value. `gradients` is that of the
    gradient of a random sum of the outputs, in all inputs that are floats but not flags. `fault` says what
    differs by more than `tolerance`, and is "" if nothing does.

    Where two operands of a maximum tie there is no one gradient. So gradients that differ are compared again
    on inputs that are moved very slightly, and the smaller error counts.
    """
    require_functions(contenders)
    jax.clear_caches()  # JAX would reuse its trace of a function whose helper has been edited since.
    rows = {name: one[:3] for name, one in differences(contenders, inputs, tolerance).items()}
    return pd.DataFrame(rows.values(), pd.Index(rows, name="method"), ["values", "gradients", "fault"])


def differences(contenders: Functions, inputs: tuple[Tree, ...], tolerance: float) -> dict[str, Difference]:
    """`compare`, with the results themselves."""
    with enable_x64():
        leaves, tree = jax.tree.flatten(in_float64(inputs))
        varied = {i: leaves[i] for i in positions_of_numbers(leaves)}
        (_, reference), *others = ((name, _with_gradient(f, tree)) for name, f in contenders.items())
        gradients, want = jax.device_get(reference(varied, leaves))
        # An input with no gradient may be a flag that is never set, which a nudge would set.
        nudged = {i: _nudged(x, i) if np.any(gradients[i]) else x for i, x in varied.items()}

        found = {}
        for name, contender in others:
            own_gradients, got = jax.device_get(contender(varied, leaves))
            error = exact_error = _gradient_error(own_gradients, gradients)
            if error > tolerance:
                error = min(
                    error, _gradient_error(contender(nudged, leaves)[0], reference(nudged, leaves)[0])
                )
            fault = "the gradients differ" if error > tolerance else ""
            try:
                checks.agree(got, want, tolerance)
            except AssertionError as difference:
                fault = str(difference)
            found[name] = Difference(
                checks.error(got, want), error, fault, error <= tolerance < exact_error, got, want
            )
    return found


def _with_gradient(function: Callable[..., Tree], tree: Any) -> Callable[..., Any]:
    def weighted(varied: dict[int, Any], leaves: list[Any]) -> tuple[Any, Leaves]:
        outputs = named_leaves(function(*tree.unflatten([varied.get(i, x) for i, x in enumerate(leaves)])))
        weights = np.random.default_rng(0).standard_normal
        return sum(((x * weights(x.shape)).sum() for x in outputs.values()), 0.0), outputs

    # It runs once or twice, so compiling it takes longer than running it unoptimised.
    return jax.jit(jax.grad(weighted, has_aux=True), compiler_options={"xla_backend_optimization_level": 0})


def _nudged(x: np.ndarray, seed: int) -> np.ndarray:
    """Each number moved a little toward 0.618, so that one between 0 and 1 stays there."""
    share = _NUDGE * np.random.default_rng(seed).random(x.shape)
    return np.asarray((1 - share) * x + share * 0.618)


def _gradient_error(got: Tree, want: Tree) -> float:
    """The error wherever the reference has a gradient to compare with."""
    got, want = (np.concatenate([[], *map(np.ravel, named_leaves(x).values())]) for x in (got, want))
    return checks.error(got[np.isfinite(want)], want[np.isfinite(want)])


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


def named_leaves(result: Tree) -> dict[str, Any]:
    """A result's leaves as real numbers, under their paths."""

    def real(x: Any) -> Any:
        if jnp.issubdtype(jnp.result_type(x), jax.dtypes.prng_key):
            x = jax.random.key_data(x)
        return jnp.asarray(jnp.stack([x.real, x.imag], -1) if jnp.iscomplexobj(x) else x, float)

    return {f"result{jax.tree_util.keystr(path)}": real(x) for path, x in jax.tree.leaves_with_path(result)}


def require_functions(contenders: Functions) -> None:
    if (
        not isinstance(contenders, Mapping)
        or len(contenders) < 2
        or not all(map(callable, contenders.values()))
    ):
        raise TypeError("contenders must be a dict of two or more functions, as in {'loop': f, 'mine': g}")
