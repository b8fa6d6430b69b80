"""GAE in each layout and with each option, against an elementwise pass over its own arrays."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

import returnscan as rs
from returnscan.arrays.jax_versions import enable_x64
from returnscan.workbook.peers.jobs import ELEMENTWISE, GAMMA, LAM, OURS, Entry, elementwise, jitted, rollout

NARROW = (2, 3, 8, 12, 17, 24)


def cases(steps: int) -> Iterator[tuple[str, list[Entry]]]:
    """A name and entries for each path, on about `steps` steps. Time each before taking the next."""

    usual: dict[str, Any] = {"gamma": GAMMA, "lam": LAM}

    def base(width: int) -> dict[str, np.ndarray]:
        data = rollout((steps // width, width))
        return {name: data[name] for name in ("rewards", "values", "terminated")}

    def gae(x: dict[str, Any], **options: Any) -> rs.Advantages:
        return rs.gae(**(usual | x), **options)

    def pair(
        inputs: dict[str, Any], ours: Callable[..., Any] = lambda x: gae(x).advantages, axis: int = 0
    ) -> list[Entry]:
        yardstick = jitted(ELEMENTWISE, lambda x: elementwise(x, x["rewards"], axis), inputs)
        return [jitted(OURS, ours, inputs), yardstick]

    for width in NARROW:
        yield f"{width} columns", pair(base(width))

    x, random = base(1024), np.random.default_rng(0)
    shape, transposed = x["rewards"].shape, {name: np.ascontiguousarray(array.T) for name, array in x.items()}
    yield "1024 columns", pair(x)
    yield "time last", pair(transposed, lambda x: gae(x, axis=-1).advantages, 1)
    yield "vmap over rows", pair(transposed, jax.vmap(lambda x: gae(x).advantages), 1)
    yield "vmap over columns", pair(x, jax.vmap(lambda x: gae(x).advantages, 1, 1))
    yield "mask", pair(x | {"mask": random.random(shape) < 0.75})
    yield "gamma for each step", pair(x | {"gamma": random.uniform(0.9, 1, shape).astype(np.float32)})
    explicit = {"values": x["values"][:-1], "next_values": x["values"][1:]}
    yield "next_values, truncated", pair(x | explicit | {"truncated": random.random(shape) < 0.01})

    def two_outputs(x: dict[str, Array]) -> tuple[Array, Array]:
        return elementwise(x, x["rewards"]), x["rewards"] - x["values"][1:]

    yield "both outputs", [jitted(OURS, gae, x), jitted(ELEMENTWISE, two_outputs, x)]

    def backward(x: dict[str, Array]) -> Any:
        """With the rewards standing in for the gradient that arrives."""
        _, pull = jax.vjp(
            lambda r, v: gae(x | {"rewards": r, "values": v}).advantages, x["rewards"], x["values"]
        )
        return pull(x["rewards"])

    yield "backward pass", [jitted(OURS, backward, x), jitted(ELEMENTWISE, two_outputs, x)]

    # One reward in 1,000 steps of decay: without flushing, these advantages pass through the denormals.
    sparse = {name: np.zeros_like(array[:, 0], shape=steps + (name == "values")) for name, array in x.items()}
    sparse["rewards"][::1000] = 1
    yield "one episode, denormal decays", pair(sparse, lambda x: gae(x | {"lam": 0.91}).advantages)

    with enable_x64():
        yield "float64", pair(x | {name: x[name].astype(np.float64) for name in ("rewards", "values")})
