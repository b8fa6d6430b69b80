"""Loading the C++ kernel, and calling it through `jax.ffi`."""

import ctypes
import functools
import importlib.resources
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

LIBRARY = "libreturnscan_kernel.so"
TARGET = "returnscan"

# These follow the enumerations in native/job.h.
ISAS = ("avx512", "avx2", "portable")
FORMS = ("linear", "discounted", "lambda", "advantage")
OPERANDS = (
    *("rewards", "values", "next_values", "gamma", "lam", "ratios", "rho_clip", "c_clip", "pg_clip"),
    *("terminated", "truncated", "mask"),
)


class Status(NamedTuple):
    """Whether the kernel can run, or why not; the instruction set in use, and all that this CPU has."""

    available: bool
    reason: str | None = None
    isa: str | None = None
    isas: tuple[str, ...] = ()


def path() -> Path:
    """The kernel's file: the one that RETURNSCAN_KERNEL names, or else the installed one."""
    named = os.environ.get("RETURNSCAN_KERNEL")
    return Path(named or str(importlib.resources.files("returnscan.scan") / LIBRARY)).absolute()


@functools.cache
def status() -> Status:
    """Load and register the kernel, once. This starts JAX's backend, and never raises."""
    if not path().is_file():
        return Status(False, "the kernel was not built: reinstall returnscan with GCC or Clang on the PATH")
    try:
        return _register(ctypes.CDLL(str(path())))
    except Exception as error:
        return Status(False, f"the kernel could not be loaded: {error}")


def _register(library: ctypes.CDLL) -> Status:
    isas = tuple(isa for i, isa in enumerate(ISAS) if library.returnscan_can_run(i))
    isa = os.environ.get("RETURNSCAN_ISA") or isas[0]
    if isa not in isas:
        return Status(False, f"RETURNSCAN_ISA is {isa!r}, and this CPU runs {', '.join(isas)}", isas=isas)

    # XLA rejects a handler built for an FFI version that it does not support. One registered before the
    # backend starts would take the backend down with it; one registered afterwards only raises here.
    jax.devices("cpu")
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(library.returnscan_scan), platform="cpu")
    return Status(True, None, isa, isas)


def call(
    operands: dict[str, Array | None],
    *,
    form: str,
    axis: int,
    wanted: tuple[int, ...],
    reverse: bool = True,
    n: int | None = None,
) -> Sequence[Array]:
    """Run the kernel on `operands`, which are named as in OPERANDS and broadcast to the rewards."""
    present = {name: x for name in OPERANDS if (x := operands.get(name)) is not None}
    rewards = present["rewards"]
    shape = rewards.shape

    def laid_out(name: str, x: Array) -> Array:
        # The kernel reads one number or a whole array; only `values` may have another length in time.
        if name == "values":
            return jnp.broadcast_to(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :]))
        return x if x.size == 1 else jnp.broadcast_to(x, shape)

    return jax.ffi.ffi_call(TARGET, [jax.ShapeDtypeStruct(shape, rewards.dtype)] * len(wanted))(
        *(laid_out(name, x) for name, x in present.items()),
        present=np.int64(sum(1 << OPERANDS.index(name) for name in present)),
        wanted=np.int64(sum(1 << i for i in wanted)),
        form=np.int64(FORMS.index(form)),
        isa=np.int64(ISAS.index(status().isa)),
        outer=np.int64(math.prod(shape[:axis])),
        length=np.int64(shape[axis]),
        inner=np.int64(math.prod(shape[axis + 1 :])),
        reverse=np.int64(reverse),
        window=np.int64(n or 0),
    )
