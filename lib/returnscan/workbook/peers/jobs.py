"""The jobs that are timed, and who competes at each."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import returnscan as rs
from returnscan.workbook.peers import outside_jax

__all__ = ["ELEMENTWISE", "LIMIT", "OURS", "SCANS", "installed", "rollout"]

GAMMA, LAM = 0.99, 0.95
OURS, ELEMENTWISE = "returnscan", "elementwise"
LIMIT = ELEMENTWISE  # the name that readers' copies of the notebook import
RETURNS = ("gae", "discounted_return", "lambda_return")
SCANS = ("lax.scan", "lax.scan unroll=16", "associative_scan")


class Entry(NamedTuple):
    """One contender in one layout, with its inputs in place."""

    contender: str
    function: Callable[..., Any]
    inputs: Sequence[Any]
    time_last: bool = False

    @property
    def call(self) -> Callable[[], Any]:
        return functools.partial(self.function, *self.inputs)


def installed(*names: str) -> list[str]:
    """Those of the optional libraries that can be imported."""
    return [name for name in names if importlib.util.find_spec(name)]


def rollout(shape: Sequence[int], seed: int = 0) -> dict[str, np.ndarray]:
    """Random [T, ...] data, with T+1 values, in which 1% of steps are terminal."""
    random = np.random.default_rng([seed, *shape])
    values = random.standard_normal((shape[0] + 1, *shape[1:]), np.float32)
    return {
        "rewards": random.standard_normal(shape, np.float32),
        "values": values,
        "next_values": values[1:],
        "log_ratios": 0.3 * random.standard_normal(shape, np.float32),
        "terminated": random.random(shape, np.float32) < 0.01,
        "q_values": random.standard_normal(shape, np.float32),
    }


def jitted(contender: str, function: Callable[..., Any], *inputs: Any, time_last: bool = False) -> Entry:
    """An entry that JAX compiles. Its inputs are on the device, and flat, so every call costs the same."""
    leaves, tree = jax.tree.flatten(jax.block_until_ready(jax.device_put(inputs)))
    return Entry(contender, jax.jit(lambda *xs: function(*jax.tree.unflatten(tree, xs))), leaves, time_last)


def elementwise(inputs: dict[str, Array], like: Array, axis: int = 0) -> Array:
    """One output element from one element of each input: a yardstick for moving an estimator's bytes."""
    rows = (lax.slice_in_dim(x, 0, like.shape[axis], axis=axis) for x in inputs.values())
    return functools.reduce(jnp.add, rows)


def _ours(job: str, data: dict[str, Any], n: int) -> tuple[Callable[..., Any], dict[str, Any]]:
    def advantages(x: dict[str, Any]) -> Array:
        return rs.gae(**x, gamma=GAMMA, lam=LAM).advantages

    def gradient(x: dict[str, Any]) -> Any:
        both = _with_gradient(lambda r, v: advantages(x | {"rewards": r, "values": v}))
        return both(x["rewards"], x["values"])

    function, needs = {
        "gae": (advantages, ["values"]),
        "discounted_return": (lambda x: rs.discounted_return(**x, gamma=GAMMA), []),
        "lambda_return": (lambda x: rs.lambda_return(**x, gamma=GAMMA, lam=LAM), ["next_values"]),
        "gae gradient": (gradient, ["values"]),
        "vtrace": (lambda x: rs.vtrace(**x, gamma=GAMMA), ["values", "log_ratios"]),
        "retrace": (
            lambda x: rs.retrace(**x, gamma=GAMMA, lam=LAM),
            ["q_values", "next_values", "log_ratios"],
        ),
        "gae by serial": (lambda x: advantages(x | {"method": "serial"}), ["values"]),
        "n_step_return": (lambda x: rs.n_step_return(**x, n=n, gamma=GAMMA), ["next_values"]),
    }[job]
    return function, {name: data[name] for name in ("rewards", "terminated", *needs)}


def _with_gradient(advantages: Callable[..., Array]) -> Callable[..., Any]:
    """The mean squared advantage, and its gradient in the rewards and values."""
    return jax.value_and_grad(lambda *inputs: jnp.mean(advantages(*inputs) ** 2), (0, 1))


def _rlax(job: str, data: dict[str, Any], n: int) -> list[Entry]:
    """Handed its discounts ready made, and a batch in both layouts."""
    import rlax

    def gae(r: Array, v: Array, discount: Array) -> Array:
        return rlax.truncated_generalized_advantage_estimation(r, discount, LAM, v)

    def vtrace(r: Array, v: Array, log_ratios: Array, discount: Array) -> tuple[Array, Array]:
        out = rlax.vtrace_td_error_and_advantage(v[:-1], v[1:], r, discount, jnp.exp(log_ratios))
        return out.pg_advantage, out.errors + v[:-1]

    def retrace(r: Array, q: Array, next_v: Array, log_ratios: Array, discount: Array) -> Array:
        # What rlax.retrace does once it has picked the actions' values.
        traces = LAM * jnp.minimum(1, jnp.exp(log_ratios[1:]))
        return rlax.general_off_policy_returns_from_q_and_v(q[1:], next_v, r, discount, traces)

    columns: dict[str, tuple[Callable[..., Any], list[str]]] = {
        "gae": (gae, ["values"]),
        "discounted_return": (lambda r, discount: rlax.discounted_returns(r, discount, 0.0), []),
        "lambda_return": (lambda r, v, discount: rlax.lambda_returns(r, discount, v, LAM), ["next_values"]),
        "gae gradient": (gae, ["values"]),
        "vtrace": (vtrace, ["values", "log_ratios"]),
        "retrace": (retrace, ["q_values", "next_values", "log_ratios"]),
        "gae by serial": (gae, ["values"]),
        "n_step_return": (
            lambda r, v, discount: rlax.n_step_bootstrapped_returns(r, discount, v, n),
            ["next_values"],
        ),
    }
    column, needs = columns[job]
    inputs = [*(data[name] for name in ("rewards", *needs)), np.float32(GAMMA) * ~data["terminated"]]
    layouts = [(column, False)]
    if data["rewards"].ndim == 2:
        layouts = [(jax.vmap(column, 1, 1), False), (jax.vmap(column), True)]
    return [
        jitted(
            "rlax",
            _with_gradient(function) if job == "gae gradient" else function,
            *(np.ascontiguousarray(x.T) if time_last else x for x in inputs),
            time_last=time_last,
        )
        for function, time_last in layouts
    ]


def _by_hand(job: str, contender: str, x: dict[str, Array]) -> Array:
    """What one writes without a library: build `a` and `b`, and scan them."""
    discount = jnp.where(x["terminated"], 0, jnp.float32(GAMMA))
    a, b = discount, x["rewards"]
    if job == "gae":
        a, b = discount * LAM, b + discount * x["values"][1:] - x["values"][:-1]
    if job == "lambda_return":
        lam = jnp.where(lax.broadcasted_iota(jnp.int32, b.shape, 0) == len(b) - 1, 0, jnp.float32(LAM))
        a, b = discount * lam, b + discount * (1 - lam) * x["next_values"]

    if contender == "associative_scan":
        return lax.associative_scan(lambda p, q: (q[0] * p[0], q[1] + q[0] * p[1]), (a, b), reverse=True)[1]

    def step(y: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        y = row[1] + row[0] * y
        return y, y

    unroll = 16 if "16" in contender else 1
    return lax.scan(step, jnp.zeros_like(b[0]), (a, b), reverse=True, unroll=unroll)[1]


def _gradient_by_hand(x: dict[str, Array]) -> Any:
    both = _with_gradient(lambda r, v: _by_hand("gae", "lax.scan", x | {"rewards": r, "values": v}))
    return both(x["rewards"], x["values"])


def entries(job: str, shape: Sequence[int], peers: Sequence[str], n: int = 20, seed: int = 0) -> list[Entry]:
    """returnscan, the elementwise pass over the same arrays, and those of `peers` that do this job."""
    data = rollout(shape, seed)
    function, inputs = _ours(job, data, n)
    found = [
        jitted(OURS, function, inputs),
        jitted(ELEMENTWISE, lambda x: elementwise(x, x["rewards"]), inputs),
    ]
    if "rlax" in peers:
        found += _rlax(job, data, n)
    if job == "n_step_return":
        found += [jitted(f"{OURS} n={other}", *_ours(job, data, other)) for other in (8, 128)]
    if job == "gae gradient" and "lax.scan" in peers and "rlax" not in peers:
        found.append(jitted("lax.scan", _gradient_by_hand, inputs))
    if job in RETURNS:
        found += [Entry(*entry) for entry in outside_jax.entries(job, data, peers, GAMMA, LAM)]
        found += [
            jitted(name, functools.partial(_by_hand, job, name), inputs) for name in SCANS if name in peers
        ]
    return found


def masked_entries(shape: Sequence[int]) -> list[Entry]:
    """GAE on [B, T] sequences with a quarter of their rows masked, against a loop in both layouts."""
    data = rollout(shape[::-1])
    inputs = {name: data[name] for name in ("rewards", "values", "terminated")}
    inputs["mask"] = np.random.default_rng(0).random(shape[::-1]) < 0.75
    transposed = {name: np.ascontiguousarray(x.T) for name, x in inputs.items()}

    def step(carry: tuple[Array, Array], row: dict[str, Array]) -> tuple[tuple[Array, Array], Array]:
        advantage, next_value = carry
        later = jnp.where(row["terminated"], 0, GAMMA * (next_value + LAM * advantage))
        new = row["rewards"] - row["values"] + later
        carry = jnp.where(row["mask"], new, advantage), jnp.where(row["mask"], row["values"], next_value)
        return carry, jnp.where(row["mask"], new, 0)

    def loop(x: dict[str, Array]) -> Array:
        last = x["values"][-1]
        return lax.scan(step, (jnp.zeros_like(last), last), x | {"values": x["values"][:-1]}, reverse=True)[1]

    return [
        jitted(
            OURS, lambda x: rs.gae(**x, gamma=GAMMA, lam=LAM, axis=-1).advantages, transposed, time_last=True
        ),
        jitted(ELEMENTWISE, lambda x: elementwise(x, x["rewards"], 1), transposed, time_last=True),
        jitted("lax.scan", loop, inputs),
        jitted("lax.scan", jax.vmap(loop), transposed, time_last=True),
    ]


def eager_entries(shape: Sequence[int]) -> list[Entry]:
    """A call with no `jax.jit` around it, against the least that a jitted call costs."""
    function, inputs = _ours("gae", rollout(shape), 0)
    bare = jitted(ELEMENTWISE, lambda x: elementwise(x, x["rewards"]), inputs)
    return [Entry(OURS, function, [jax.device_put(inputs)]), bare]
