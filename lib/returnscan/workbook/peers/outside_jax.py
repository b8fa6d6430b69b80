"""The optional contenders: a Numba loop, and TorchRL's serial and vectorised forms."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

# TorchRL's serial form is a Python loop over time, and its vectorised form convolves padded episodes.
# Beyond these lengths one call takes many seconds, and they are left out.
_LONGEST = {"torchrl serial": 2**16, "torchrl vectorised": 2**20}


def entries(
    job: str, data: dict[str, np.ndarray], peers: Sequence[str], gamma: float, lam: float
) -> Iterator[Any]:
    """The fields of an `Entry` for each of `peers` that lives here."""
    if "numba" in peers:
        inputs = [data[name] for name in ("rewards", "values", "terminated")]
        yield "numba", _numba(job, inputs[0].ndim == 1, np.float32(gamma), np.float32(lam)), inputs
    for name, longest in _LONGEST.items():
        if "torchrl" in peers and len(data["rewards"]) <= longest:
            yield name, *_torchrl(job, name, data, gamma, lam), True


@functools.cache
def _numba(job: str, tape: bool, gamma: np.float32, lam: np.float32) -> Callable[..., np.ndarray]:
    """On a tape the carry stays in a register; on a batch the inner loop runs along a row, in vectors."""
    import numba

    is_gae, is_lambda, zero = job == "gae", job == "lambda_return", np.float32(0)

    @numba.njit(inline="always", fastmath={"contract"})
    def step(reward: Any, value: Any, next_value: Any, over: Any, later: Any) -> Any:
        discount = zero if over else gamma
        if is_gae:
            return reward + discount * next_value - value + discount * lam * later
        if is_lambda:
            return reward + discount * (next_value - lam * next_value) + discount * lam * later
        return reward + discount * later

    def along_tape(rewards: np.ndarray, values: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        out = np.empty_like(rewards)
        later = values[-1] if is_lambda else zero
        for t in range(len(rewards) - 1, -1, -1):
            later = out[t] = step(rewards[t], values[t], values[t + 1], terminated[t], later)
        return out

    def across_batch(rewards: np.ndarray, values: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        out = np.empty_like(rewards)
        later = values[-1] * np.float32(is_lambda)
        for t in range(len(rewards) - 1, -1, -1):
            row, reward, value, next_value, over = out[t], rewards[t], values[t], values[t + 1], terminated[t]
            for i in range(len(row)):
                row[i] = step(reward[i], value[i], next_value[i], over[i], later[i])
            later = row
        return out

    return numba.njit(along_tape if tape else across_batch, fastmath={"contract"})


def _torchrl(job: str, contender: str, data: dict[str, np.ndarray], gamma: float, lam: float) -> Any:
    """A function and its inputs, in TorchRL's own layout, [B, T, 1]."""
    import torch
    from torchrl.objectives.value import functional

    def tensor(x: np.ndarray) -> Any:
        return torch.from_numpy(np.ascontiguousarray(x.T)[..., None])

    rewards, over = tensor(data["rewards"]), tensor(data["terminated"])
    values, next_values = tensor(data["values"][:-1]), tensor(data["next_values"])
    name, inputs = {
        "gae": ("generalized_advantage_estimate", (gamma, lam, values, next_values)),
        "lambda_return": ("td_lambda_return_estimate", (gamma, lam, next_values)),
        "discounted_return": ("td1_return_estimate", (gamma, torch.zeros_like(rewards))),
    }[job]
    estimate = getattr(functional, f"vec_{name}" if "vectorised" in contender else name)

    def call(*inputs: Any) -> np.ndarray:
        with torch.no_grad():
            result = estimate(*inputs, done=over, terminated=over)
        return (result[0] if job == "gae" else result).numpy()[..., 0]

    return call, (*inputs, rewards)
