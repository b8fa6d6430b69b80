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
    worst_input: int  # the leaf of the inputs whose gradient differs most, before any nudge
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
            errors = _gradient_errors(own_gradients, gradients, varied)
            error = exact_error = max(errors.values(), default=0)
            if error > tolerance:
                again = _gradient_errors(contender(nudged, leaves)[0], reference(nudged, leaves)[0], varied)
                error = min(error, max(again.values()))
            fault = "the gradients differ" if error > tolerance else ""
            try:
                checks.agree(got, want, tolerance)
            except AssertionError as difference:
                fault = str(difference)
            has_ties, worst = error <= tolerance < exact_error, max(errors, key=errors.__getitem__, default=0)
            found[name] = Difference(checks.error(got, want), error, fault, has_ties, worst, got, want)
    return found


def _with_gradient(function: Callable[..., Tree], tree: Any) -> Callable[..., Any]:
    def weighted(varied: dict[int, Any], leaves: list[Any]) -> tuple[Any, Leaves]:
        outputs = named_leaves(function(*tree.unflatten([varied.get(i, x) for i, x in enumerate(leaves)])))
        weights = np.random.default_rng(0).standard_normal
        finite = (jnp.where(jnp.isfinite(x), x, 0) for x in outputs.values())
        return sum(((x * weights(x.shape)).sum() for x in finite), 0.0), outputs

    # It runs once or twice, so compiling it takes longer than running it unoptimised.
    return jax.jit(jax.grad(weighted, has_aux=True), compiler_options={"xla_backend_optimization_level": 0})


def _nudged(x: np.ndarray, seed: int) -> np.ndarray:
    """Each number moved a little toward 0.618, so that one between 0 and 1 stays there."""
    share = _NUDGE * np.random.default_rng(seed).random(x.shape)
    return np.asarray((1 - share) * x + share * 0.618)


def _gradient_errors(got: dict[int, Any], want: dict[int, Any], inputs: dict[int, Any]) -> dict[int, float]:
    """Each input's error, as a share of the largest gradient of any.

    An infinite input has no gradient to compare, and neither has one for which the reference gives a NaN.
    """
    counted = {i: np.isfinite(want[i]) & np.isfinite(x) for i, x in inputs.items()}
    got, want = ({i: np.asarray(x[i])[counted[i]] for i in inputs} for x in (got, want))
    largest = max((np.abs(x).max(initial=0) for x in want.values()), default=0) or 1
    gaps = {i: np.nan_to_num(np.abs(got[i] - want[i]), nan=np.inf, posinf=np.inf) for i in inputs}
    return {i: float(gap.max(initial=0) / largest) for i, gap in gaps.items()}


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
