"""Timing GAE as trainers on a GPU hold it: [B, T], plain and masked, on JAX's arrays and on tensors."""

import importlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import returnscan as rs
from returnscan.machine.device import methods
from returnscan.workbook import grid
from returnscan.workbook.peers import jobs
from returnscan.workbook.peers.jobs import GAMMA, LAM
from returnscan.workbook.timing.harness import Contender, Race
from returnscan.workbook.timing.schedule import Plan

SHAPES = [(4096, 128), (32768, 8), (16384, 512), (8192, 4096), (16, 524288)]
_TINY_SHAPES = [(40, 8), (2, 300)]
_CHECKED = 16  # sequences that are held to the answer in float64
_LONGEST_LOOP = 4096  # On an accelerator, a loop costs microseconds for each row.

Arrays = dict[str, np.ndarray]


def plans(profile: str, repeats: int, seed: int, *, on_tensors: str = "") -> list[Plan]:
    """The plain table and the masked one, for JAX or for tensors on the platform `on_tensors`."""
    shapes = _TINY_SHAPES if profile == "tiny" else SHAPES
    # The schedule forecasts a cell's time from its numbers. Only the count of steps foretells it here.
    cells = [{"shape": f"{rows} x {length}", "steps": rows * length} for rows, length in shapes]
    settings = {"shapes": shapes, "repeats": repeats, "seed": seed}
    contenders = partial(_on_tensors, on_tensors) if on_tensors else _on_jax
    names = {False: "gae_time_last", True: "masked_gae_time_last"}
    return [
        Plan(
            f"{name}_on_tensors" if on_tensors else name,
            partial(_race, contenders, is_masked, seed),
            cells,
            repeats,
            settings,
            is_profiled=not on_tensors,
        )
        for is_masked, name in names.items()
    ]


def tensors_run_on(platform: str) -> bool:
    """Whether the PyTorch that is installed can use this accelerator."""
    return platform == "gpu" and importlib.import_module("torch").cuda.is_available()


def _race(contenders: Callable[..., Any], is_masked: bool, seed: int, shape: str, steps: int) -> Race:
    rows, length = map(int, shape.split(" x "))
    random = np.random.default_rng([seed, rows, length])
    data: Arrays = {
        "rewards": random.standard_normal((rows, length), np.float32),
        "values": random.standard_normal((rows, length + 1), np.float32),
        "terminated": random.random((rows, length), np.float32) < 0.01,
    }
    if is_masked:
        data["mask"] = random.random((rows, length), np.float32) < 0.75
        data["terminated"] &= data["mask"]
    checked = np.unique(np.linspace(0, rows - 1, _CHECKED).astype(int))
    expected = np.zeros((len(checked), length))
    for answer, row in zip(expected, checked, strict=True):
        kept = data["mask"][row] if is_masked else np.ones(length, bool)
        own = {name: x[row][np.append(kept, True)[: x.shape[1]]] for name, x in data.items()}
        answer[kept] = grid.advantages_in_float64(own)
    # A copy reads and writes each of its bytes, so it needs half those of GAE's inputs and one result.
    copied = math.ceil((sum(x.nbytes for x in data.values()) + data["rewards"].nbytes) / 8)
    return Race(contenders(data, np.resize(data["rewards"], copied), checked), expected)


def _on_jax(data: Arrays, copied: np.ndarray, checked: np.ndarray) -> dict[str, Contender]:
    inputs, found = jax.device_put(data), {}

    def advantages(method: str, inputs: dict[str, Any]) -> jax.Array:
        return rs.gae(**inputs, gamma=GAMMA, lam=LAM, axis=1, method=method).advantages

    for method in reversed(methods()):
        if method != "serial" or data["rewards"].shape[1] <= _LONGEST_LOOP:
            call = jobs.jitted(method, partial(advantages, method), inputs).call
            found[method] = Contender(call, lambda result: np.asarray(result)[checked])
    return found | {"copy": Contender(jobs.jitted("copy", jax.numpy.copy, copied).call, None)}


def _on_tensors(platform: str, data: Arrays, copied: np.ndarray, checked: np.ndarray) -> dict[str, Contender]:
    torch, rt = map(importlib.import_module, ("torch", "returnscan.torch"))
    device = "cpu" if platform == "cpu" else "cuda"
    inputs = {name: torch.from_numpy(x).to(device) for name, x in data.items()}

    def waited_for(function: Callable[[], Any]) -> Any:
        result = function()
        if device == "cuda":
            torch.cuda.synchronize()
        return result

    def contender(method: str) -> Contender:
        gae = partial(rt.gae, **inputs, gamma=GAMMA, lam=LAM, axis=1, method=method)
        return Contender(partial(waited_for, gae), lambda result: result.advantages.cpu().numpy()[checked])

    found = {method: contender(method) for method in methods() if method in ("native", "associative")}
    return found | {"copy": Contender(partial(waited_for, torch.from_numpy(copied).to(device).clone), None)}
