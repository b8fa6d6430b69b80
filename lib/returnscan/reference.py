"""The definitions, as float64 NumPy loops: slow, plain, and sharing no code with the library.

Each function has the name, arguments and result of its namesake in `returnscan` or `returnscan.training`,
less `method` and the names of mesh axes. Read it to learn what is computed; call it to check a faster
implementation.

An estimator here sees one column at a time, as a list of `_Step`s from which masked rows have been
deleted, and loops over them. Only shapes are checked, not the ranges of `gamma` and `lam`.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax.tree
import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "accumulated_return",
    "categorical_projection",
    "categorical_td_loss",
    "credit_masked_rows",
    "discounted_return",
    "eligibility_trace",
    "ends_from_starts",
    "gae",
    "group_advantages",
    "lambda_return",
    "linear_scan",
    "merge_masked_rows",
    "n_step_return",
    "n_step_window",
    "off_policy_return",
    "retrace",
    "segment_ids",
    "segmented_scan",
    "vtrace",
    "whiten",
]

Array = NDArray[np.float64]


class Advantages(NamedTuple):
    advantages: Array
    returns: Array


class Window(NamedTuple):
    returns: Array
    discounts: Array
    steps: NDArray[np.int64]


class Credited(NamedTuple):
    rewards: Array
    terminated: NDArray[np.bool_]


class Merged(NamedTuple):
    rewards: Array
    next_values: Array
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]


class Loss(NamedTuple):
    loss: np.floating[Any]
    errors: Array


# Columns and steps


class _Step(SimpleNamespace):
    """One unmasked row of one column, with each per-step argument as a float.

    Beside those it has `row`, its index before masked rows were deleted; `last`, whether it ends an
    episode or the data; and `bootstrap`, the next value, or 0 where terminated.
    """


def _float64(x: ArrayLike) -> Array:
    return np.asarray(x).astype(np.float64)


def _spread(name: str, x: ArrayLike, shape: tuple[int, ...]) -> Array:
    """`x` at full size. One element fits any shape; otherwise ranks must be equal."""
    array = _float64(x)
    if array.size == 1:
        return np.full(shape, array.item())
    if array.ndim != len(shape) or any(n not in (1, m) for n, m in zip(array.shape, shape, strict=True)):
        raise ValueError(f"{name} has shape {array.shape}, which does not fit {shape}")
    return np.broadcast_to(array, shape)


def _flags(name: str, x: ArrayLike | None, shape: tuple[int, ...], absent: bool = False) -> NDArray[np.bool_]:
    """A flag at full size."""
    array = _spread(name, absent if x is None else x, shape)
    if ((array > 0) & (array < 1)).any():
        warnings.warn(
            f"{name} looks like a probability, but counts as true; scale gamma instead", stacklevel=2
        )
    return array != 0


def _ids(name: str, ids: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    """Ids at full size, as their ranks, which a float holds exactly."""
    given = np.asarray(0 if ids is None else ids)
    return _spread(name, np.unique(given, return_inverse=True)[1].reshape(given.shape), shape)


def _columns(shape: tuple[int, ...], axis: int) -> Iterator[tuple[Any, ...]]:
    """The index of each column: all of time, and one position on every other axis."""
    axis = range(len(shape))[axis]
    for position in np.ndindex(*shape[:axis], *shape[axis + 1 :]):
        yield (*position[:axis], slice(None), *position[axis:])


def _row(name: str, x: ArrayLike, shape: tuple[int, ...], axis: int) -> Array:
    """`x`, a number or one row, with a time axis of length 1."""
    array = _float64(x)
    array = array.squeeze(axis) if array.ndim == len(shape) else array
    return np.expand_dims(_spread(name, array, tuple(np.delete(shape, axis))), axis)


def _steps(column: dict[str, list[float]]) -> list[_Step]:
    """A column's unmasked rows."""
    length = len(column["r"])
    rows = [t for t in range(length) if column["mask"][t]]
    steps = []
    for t, following in zip(rows, [*rows[1:], length], strict=False):
        step = _Step(row=t, **{name: series[t] for name, series in column.items()})
        if following < length and column["ids"][following] != step.ids and not step.truncated:
            step.terminated = True
        step.last = bool(step.terminated or step.truncated or following == length)
        if step.terminated:
            step.bootstrap = 0.0
        elif "next_values" in column:
            step.bootstrap = step.next_values
        elif "values" in column:
            step.bootstrap = column["values"][t + 1 if step.truncated else following]
        elif "last_value" in column and following == length:
            step.bootstrap = step.last_value
        else:
            step.bootstrap = 0.0
        steps.append(step)
    return steps


def _per_column(
    loop: Callable[[list[_Step]], Sequence[Sequence[float]]],
    outputs: int,
    rewards: ArrayLike,
    terminated: ArrayLike | None,
    truncated: ArrayLike | None,
    segment_ids: ArrayLike | None,
    mask: ArrayLike | None,
    axis: int,
    last_value: ArrayLike | None = None,
    **others: Any,
) -> list[Array]:
    """Run `loop`, which gives `outputs` lists with one number a step, on each column. Masked rows get 0."""
    r = _float64(rewards)
    shapes = dict.fromkeys(others, r.shape)
    if last_value is not None:
        if others["next_values"] is not None:
            raise ValueError("last_value cannot go with next_values")
        if "values" not in others:
            if truncated is not None:
                raise ValueError("truncated needs next_values in place of last_value")
            others["last_value"], shapes["last_value"] = (
                _row("last_value", last_value, r.shape, axis),
                r.shape,
            )
        elif np.shape(values := _float64(others["values"])) != r.shape:
            raise ValueError("values needs T rows beside last_value")
        else:
            others["values"] = np.concatenate([values, _row("last_value", last_value, r.shape, axis)], axis)
    if "values" in others and others["next_values"] is None:
        longer = list(r.shape)
        longer[axis] += 1
        shapes["values"] = tuple(longer)
        if np.shape(others["values"]) == r.shape:
            raise ValueError("values needs last_value, T+1 rows, or next_values")
        if truncated is not None and mask is None:
            raise ValueError("truncated with T+1 values needs next_values or a mask")
    arrays: dict[str, NDArray[Any]] = {
        "r": r,
        "terminated": _flags("terminated", terminated, r.shape),
        "truncated": _flags("truncated", truncated, r.shape),
        "ids": _ids("segment_ids", segment_ids, r.shape),
        "mask": _flags("mask", mask, r.shape, absent=True),
    } | {name: _spread(name, x, shapes[name]) for name, x in others.items() if x is not None}

    results = [np.zeros(r.shape) for _ in range(outputs)]
    for index in _columns(r.shape, axis):
        steps = _steps({name: array[index].tolist() for name, array in arrays.items()})
        for result, numbers in zip(results, loop(steps), strict=True):
            result[index][[step.row for step in steps]] = numbers
    return results


def _ahead(steps: list[_Step], t: int, n: int) -> list[_Step]:
    """At most `n` steps from step `t` on, up to the end of its episode."""
    end = t
    while not steps[end].last and end - t + 1 < n:
        end += 1
    return steps[t : end + 1]


def _clipped_ratio(log_ratio: ArrayLike, clip: float) -> Any:
    """min(clip, exp(log_ratio)); a NaN stays NaN."""
    with np.errstate(over="ignore"):
        return np.minimum(clip, np.exp(_float64(log_ratio)))


# Scans


def linear_scan(
    a: ArrayLike,
    b: ArrayLike,
    *,
    initial: ArrayLike | None = None,
    resets: ArrayLike | None = None,
    reverse: bool = False,
    axis: int = 0,
) -> Array:
    """`y[t] = b[t] + a[t]*y[t-1]` (`y[t+1]` when reversed), and `y[t] = b[t]` where `resets[t]`."""
    terms = _float64(b)
    factors = _spread("a", a, terms.shape)
    cuts = _flags("resets", resets, terms.shape)
    start = None if initial is None else _row("initial", initial, terms.shape, axis)
    rows = range(terms.shape[axis])
    y = np.zeros(terms.shape)
    for index in _columns(terms.shape, axis):
        a_, b_, cut, y_ = factors[index].tolist(), terms[index].tolist(), cuts[index].tolist(), y[index]
        carry = None if start is None else start[index].item()
        for t in reversed(rows) if reverse else rows:
            y_[t] = carry = b_[t] if cut[t] or carry is None else b_[t] + a_[t] * carry
    return y


def segmented_scan(
    combine: Callable[[Any, Any], Any],
    elements: Any,
    resets: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    reverse: bool = False,
    axis: int = 0,
) -> Any:
    """Fold `combine(earlier, later)` over a pytree; where `resets[t]`, row t takes nothing from the fold.

    `combine` gets one row at a time, with a time axis of length 1. A leaf may have more trailing axes
    than `resets`, as a matrix per step does. Integer and boolean leaves keep their type. A row that
    `mask` hides is passed over, and gives 0.
    """

    def widen(leaf: ArrayLike) -> NDArray[Any]:
        array = np.asarray(leaf)
        return array if array.dtype.kind in "biu" else _float64(array)

    def row(tree: Any, t: int) -> Any:
        return jax.tree.map(lambda leaf: np.take(leaf, [t], axis), tree)

    def select(cut: NDArray[np.bool_], alone: Any, joined: Any) -> Any:
        def leaf(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
            return np.where(cut.reshape(cut.shape + (1,) * (x.ndim - cut.ndim)), x, y)

        return jax.tree.map(leaf, alone, joined)

    elements, cuts = jax.tree.map(widen, elements), _flags("resets", resets, np.shape(resets))
    axis = range(cuts.ndim)[axis]
    rows = range(cuts.shape[axis])
    present = np.ones_like(cuts) if mask is None else _flags("mask", mask, np.shape(mask))
    done: list[Any] = []
    total: Any = None
    begun: Any = False
    for t in reversed(rows) if reverse else rows:
        here, is_there = row(elements, t), row(present, t)
        if done:
            joined = combine(here, total) if reverse else combine(total, here)
            here = select(is_there, select(row(cuts, t), here, select(begun, joined, here)), total)
        total, begun = here, begun | is_there
        done.append(select(is_there, here, jax.tree.map(np.zeros_like, here)))
    if not done:
        return elements
    return jax.tree.map(lambda *pieces: np.concatenate(pieces, axis), *(done[::-1] if reverse else done))


# Estimators


def discounted_return(
    rewards: ArrayLike,
    *,
    next_values: ArrayLike | None = None,
    last_value: ArrayLike | None = None,
    gamma: ArrayLike,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Array:
    """`G = r + gamma*G[t+1]`, and `r + gamma*v'` on an episode's last step."""

    def loop(steps: list[_Step]) -> list[list[float]]:
        G = [0.0] * len(steps)
        for t, s in reversed(list(enumerate(steps))):
            G[t] = s.r + s.gamma * (s.bootstrap if s.last else G[t + 1])
        return [G]

    flags = terminated, truncated, segment_ids, mask
    return _per_column(loop, 1, rewards, *flags, axis, last_value, next_values=next_values, gamma=gamma)[0]


def accumulated_return(
    rewards: ArrayLike,
    *,
    gamma: ArrayLike,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Array:
    """The discounted sum of rewards from the episode's start up to and including row t."""

    def loop(steps: list[_Step]) -> list[list[float]]:
        sums, total, discount = [], 0.0, 1.0
        for s in steps:
            total += discount * s.r
            discount *= s.gamma
            sums.append(total)
            if s.last:
                total, discount = 0.0, 1.0
        return [sums]

    return _per_column(loop, 1, rewards, terminated, truncated, segment_ids, mask, axis, gamma=gamma)[0]


def _lambda_target(window: list[_Step], fixed: _Step | None = None) -> float:
    """The lambda-return of a window's first step; `fixed` lends its gamma and lam to every step."""
    *earlier, final = window
    G = final.r + (fixed or final).gamma * final.bootstrap
    for s in reversed(earlier):
        G = s.r + (fixed or s).gamma * (s.bootstrap + (fixed or s).lam * (G - s.bootstrap))
    return float(G)


def lambda_return(
    rewards: ArrayLike,
    *,
    next_values: ArrayLike,
    gamma: ArrayLike,
    lam: ArrayLike,
    rolling: bool = True,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Array:
    """`G = r + gamma*(v' + lam*(G[t+1] - v'))`; unless `rolling`, row t keeps its own gamma and lam."""

    def loop(steps: list[_Step]) -> list[list[float]]:
        if not rolling:
            return [[_lambda_target(_ahead(steps, t, len(steps)), s) for t, s in enumerate(steps)]]
        G = [0.0] * len(steps)
        for t, s in reversed(list(enumerate(steps))):
            G[t] = s.r + s.gamma * (s.bootstrap + (0.0 if s.last else s.lam * (G[t + 1] - s.bootstrap)))
        return [G]

    flags = terminated, truncated, segment_ids, mask
    return _per_column(loop, 1, rewards, *flags, axis, next_values=next_values, gamma=gamma, lam=lam)[0]


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    *,
    next_values: ArrayLike | None = None,
    last_value: ArrayLike | None = None,
    gamma: ArrayLike,
    lam: ArrayLike,
    horizon: int | None = None,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Advantages:
    """`A = delta + gamma*lam*A[t+1]`, cut at episode ends and on every `horizon`-th row."""

    def loop(steps: list[_Step]) -> list[list[float]]:
        A = [0.0] * len(steps)
        for t, s in reversed(list(enumerate(steps))):
            A[t] = s.r + s.gamma * s.bootstrap - s.values
            if not (s.last or (horizon is not None and (t + 1) % horizon == 0)):
                A[t] += s.gamma * s.lam * A[t + 1]
        return [A, [A[t] + s.values for t, s in enumerate(steps)]]

    inputs = {"values": values, "next_values": next_values, "gamma": gamma, "lam": lam}
    return Advantages(
        *_per_column(loop, 2, rewards, terminated, truncated, segment_ids, mask, axis, last_value, **inputs)
    )


def n_step_return(
    rewards: ArrayLike,
    *,
    next_values: ArrayLike,
    n: int,
    gamma: ArrayLike,
    lam: ArrayLike = 1.0,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Array:
    """The lambda-return of row t as if row t+n-1 were truncated."""

    def loop(steps: list[_Step]) -> list[list[float]]:
        return [[_lambda_target(_ahead(steps, t, n)) for t in range(len(steps))]]

    flags = terminated, truncated, segment_ids, mask
    return _per_column(loop, 1, rewards, *flags, axis, next_values=next_values, gamma=gamma, lam=lam)[0]


def n_step_window(
    rewards: ArrayLike,
    *,
    n: int,
    gamma: ArrayLike,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Window:
    """Each window's discounted rewards, the factor for its bootstrap, and its span in rows."""

    def loop(steps: list[_Step]) -> list[list[float]]:
        returns, discounts, spans = [], [], []
        for t in range(len(steps)):
            window, total, discount = _ahead(steps, t, n), 0.0, 1.0
            for s in window:
                total += discount * s.r
                discount *= s.gamma
            returns.append(total)
            discounts.append(0.0 if window[-1].terminated else discount)
            spans.append(window[-1].row - window[0].row + 1)
        return [returns, discounts, spans]

    returns, discounts, spans = _per_column(
        loop, 3, rewards, terminated, truncated, segment_ids, mask, axis, gamma=gamma
    )
    return Window(returns, discounts, spans.astype(np.int64))


def vtrace(
    rewards: ArrayLike,
    values: ArrayLike,
    *,
    next_values: ArrayLike | None = None,
    last_value: ArrayLike | None = None,
    log_ratios: ArrayLike,
    gamma: ArrayLike,
    lam: ArrayLike = 1.0,
    rho_clip: float = 1.0,
    c_clip: float = 1.0,
    pg_clip: float = 1.0,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Advantages:
    """`y = rho*delta + gamma*lam*c*y[t+1]`, with `rho` and `c` the clipped importance ratio."""

    def loop(steps: list[_Step]) -> list[list[float]]:
        y, advantages = [0.0] * len(steps), [0.0] * len(steps)
        for t, s in reversed(list(enumerate(steps))):
            delta = s.r + s.gamma * s.bootstrap - s.values
            y[t] = s.rho * delta + (0.0 if s.last else s.gamma * s.lam * s.c * y[t + 1])
            advantages[t] = s.pg * (delta + (0.0 if s.last else s.gamma * s.lam * y[t + 1]))
        return [advantages, [y[t] + s.values for t, s in enumerate(steps)]]

    inputs = {"values": values, "next_values": next_values, "gamma": gamma, "lam": lam}
    for name, clip in ("rho", rho_clip), ("c", c_clip), ("pg", pg_clip):
        inputs[name] = _clipped_ratio(log_ratios, clip)
    return Advantages(
        *_per_column(loop, 2, rewards, terminated, truncated, segment_ids, mask, axis, last_value, **inputs)
    )


def off_policy_return(
    rewards: ArrayLike,
    *,
    q_values: ArrayLike,
    next_values: ArrayLike,
    traces: ArrayLike,
    gamma: ArrayLike,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Array:
    """`G = r + gamma*(v' + traces[t+1]*(G[t+1] - q_values[t+1]))`."""

    def loop(steps: list[_Step]) -> list[list[float]]:
        G = [0.0] * len(steps)
        for t, s in reversed(list(enumerate(steps))):
            correction = 0.0 if s.last else steps[t + 1].traces * (G[t + 1] - steps[t + 1].q_values)
            G[t] = s.r + s.gamma * (s.bootstrap + correction)
        return [G]

    inputs = {"q_values": q_values, "next_values": next_values, "traces": traces, "gamma": gamma}
    return _per_column(loop, 1, rewards, terminated, truncated, segment_ids, mask, axis, **inputs)[0]


def retrace(
    rewards: ArrayLike,
    *,
    q_values: ArrayLike,
    next_values: ArrayLike,
    log_ratios: ArrayLike,
    gamma: ArrayLike,
    lam: ArrayLike = 1.0,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Array:
    """`off_policy_return` with `traces = lam*min(1, exp(log_ratios))`."""
    with np.errstate(invalid="ignore"):
        traces = _spread("lam", lam, np.shape(rewards)) * _clipped_ratio(log_ratios, 1.0)
    return off_policy_return(
        rewards,
        q_values=q_values,
        next_values=next_values,
        traces=traces,
        gamma=gamma,
        terminated=terminated,
        truncated=truncated,
        segment_ids=segment_ids,
        mask=mask,
        axis=axis,
    )


def eligibility_trace(
    x: ArrayLike,
    *,
    gamma: ArrayLike,
    lam: ArrayLike,
    initial: ArrayLike | None = None,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Array:
    """`e = x[t] + gamma*lam*e[t-1]`, from `initial` on the first row and afresh after an episode's end."""

    def loop(steps: list[_Step]) -> list[list[float]]:
        e: list[float] = []
        for t, s in enumerate(steps):
            if t == 0:
                e.append(s.r if initial is None else s.r + s.gamma * s.lam * s.initial)
            else:
                e.append(s.r if steps[t - 1].last else s.r + s.gamma * s.lam * e[t - 1])
        return [e]

    start = None if initial is None else _row("initial", initial, np.shape(x), axis)
    return _per_column(
        loop, 1, x, terminated, truncated, segment_ids, mask, axis, gamma=gamma, lam=lam, initial=start
    )[0]


# Around an estimator


def segment_ids(offsets: ArrayLike, length: int) -> NDArray[np.int64]:
    """For each row, the number of the last sequence that starts at or before it."""
    ids = np.zeros(length, np.int64)
    for sequence, start in enumerate(np.asarray(offsets).tolist()):
        ids[start:] = sequence
    return ids


def ends_from_starts(starts: ArrayLike, last_start: ArrayLike, *, axis: int = 0) -> NDArray[np.bool_]:
    """A row ends an episode if the next one starts one."""
    shape = np.shape(starts)
    last = _row("last_start", last_start, shape, axis)
    flags = np.concatenate([_flags("starts", starts, shape), _flags("last_start", last, last.shape)], axis)
    return np.delete(flags, 0, axis)


def credit_masked_rows(
    rewards: ArrayLike,
    mask: ArrayLike,
    *,
    terminated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    axis: int = 0,
) -> Credited:
    """Give each row's reward and flag to the latest unmasked row of its episode, if there has been one."""
    merged = merge_masked_rows(
        rewards, mask, next_values=0, terminated=terminated, segment_ids=segment_ids, axis=axis
    )
    return Credited(merged.rewards, merged.terminated)


def merge_masked_rows(
    rewards: ArrayLike,
    mask: ArrayLike,
    *,
    next_values: ArrayLike,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    segment_ids: ArrayLike | None = None,
    axis: int = 0,
) -> Merged:
    """Give each row's reward, next value and flags to the latest unmasked row of its episode."""
    r = _float64(rewards)
    there, following = _flags("mask", mask, r.shape), _spread("next_values", next_values, r.shape)
    over, cut_short = _flags("terminated", terminated, r.shape), _flags("truncated", truncated, r.shape)
    ids, ended = _ids("segment_ids", segment_ids, r.shape), over | cut_short
    result = Merged(np.zeros(r.shape), np.zeros(r.shape), np.zeros(r.shape, bool), np.zeros(r.shape, bool))
    for index in _columns(r.shape, axis):
        latest = None
        for t in range(r.shape[axis]):
            if there[index][t]:
                latest = t
            elif t > 0 and (ended[index][t - 1] or ids[index][t] != ids[index][t - 1]):
                latest = None
            if latest is not None:
                result.rewards[index][latest] += r[index][t]
                result.next_values[index][latest] = following[index][t]
                result.terminated[index][latest] = over[index][t]
                result.truncated[index][latest] = cut_short[index][t]
    return result


def whiten(x: ArrayLike, *, mask: ArrayLike | None = None, eps: float = 1e-8) -> Array:
    """`(x - mean)/sqrt(var + eps)` over the unmasked entries, with the unbiased variance."""
    data = _float64(x)
    there, result = _flags("mask", mask, data.shape, absent=True), np.zeros(data.shape)
    if (entries := data[there]).size > 1:
        result[there] = (entries - entries.mean()) / (np.sqrt(entries.var(ddof=1) + eps) or 1)
    return result


def group_advantages(
    scores: ArrayLike,
    group_ids: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    baseline: str = "mean",
    normalize: bool = False,
    eps: float = 1e-6,
) -> Array:
    """Each score less the mean of its group, or of the others in it. A group of one keeps its score."""
    if baseline not in ("mean", "leave_one_out"):
        raise ValueError(f"baseline must be 'mean' or 'leave_one_out', got {baseline!r}")
    data = _float64(scores)
    ids, there = _ids("group_ids", group_ids, data.shape), _flags("mask", mask, data.shape, absent=True)
    places, result = np.indices(data.shape), np.where(there, data, 0)
    separate_axes = [axis for axis, length in enumerate(np.shape(group_ids)) if length == 1]
    for own in map(tuple, np.argwhere(there)):
        members = np.asarray(there & (ids == ids[own]))
        for axis in separate_axes:
            members &= places[axis] == own[axis]
        if (group := data[members]).size > 1:
            members[own] = baseline == "mean"
            result[own] = (data[own] - data[members].mean()) / (
                (group.std(ddof=1) + eps or 1) if normalize else 1
            )
    return result


# Distributional


def categorical_projection(atoms: ArrayLike, probs: ArrayLike, support: ArrayLike) -> Array:
    """Split each atom's mass between its two neighbours on `support`, clipping at both ends."""
    places, masses = np.broadcast_arrays(_float64(atoms), _float64(probs))
    z = _float64(support)
    projected = np.zeros((*places.shape[:-1], len(z)))
    for sample in np.ndindex(*places.shape[:-1]):
        out = projected[sample]
        for place, mass in zip(places[sample], masses[sample], strict=True):
            if np.isnan(place):
                out[:] = np.nan
            elif place <= z[0]:
                out[0] += mass
            elif place >= z[-1]:
                out[-1] += mass
            else:
                above = int(np.argmax(z > place))
                share = (place - z[above - 1]) / (z[above] - z[above - 1])
                out[above - 1] += mass * (1 - share)
                out[above] += mass * share
    return projected


def categorical_td_loss(
    logits: ArrayLike,
    next_probs: ArrayLike,
    returns: ArrayLike,
    discounts: ArrayLike,
    *,
    support: ArrayLike,
    weights: ArrayLike | None = None,
) -> Loss:
    """The cross-entropy from the projection of `returns + discounts*support` to `softmax(logits)`."""
    scores, masses, z = _float64(logits), _float64(next_probs), _float64(support)
    batch = scores.shape[:-1]
    shifts, shrinks = _spread("returns", returns, batch), _spread("discounts", discounts, batch)
    errors = np.zeros(batch)
    for sample in np.ndindex(*batch):
        if shrinks[sample] == 0:
            target = categorical_projection([shifts[sample]], [1.0], z)
        else:
            target = categorical_projection(shifts[sample] + shrinks[sample] * z, masses[sample], z)
        centred = scores[sample] - scores[sample].max()
        log_probs = centred - np.log(np.exp(centred).sum())
        errors[sample] = -sum(p * log_q for p, log_q in zip(target, log_probs, strict=True) if p != 0)
    weighted = _spread("weights", 1.0 if weights is None else weights, batch) * errors
    return Loss(np.sum(weighted) / max(errors.size, 1), errors)
