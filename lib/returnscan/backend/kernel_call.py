"""What the CPU and CUDA kernels share: finding their files, and the fields of a call in native/call.h."""

import ctypes
import functools
import importlib.resources
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

from jax import Array

from returnscan.arrays.operations import broadcast_to, cast

# Only flags and ids have these types. They are only compared, so the kernel may ignore their sign.
_SAME_BITS = {"int8": "uint8", "uint32": "int32", "uint64": "int64"}


@functools.cache
def enumerations(library: ctypes.CDLL) -> dict[str, dict[str, int]]:
    """The members of `isa`, `form`, `operand` and `type`, which native/names.h defines."""
    library.returnscan_names.restype = ctypes.c_char_p
    lines = map(str.split, library.returnscan_names().decode().splitlines())
    return {first: {name: code for code, name in enumerate(members)} for first, *members in lines}


def describe(
    library: ctypes.CDLL,
    form: str,
    operands: dict[str, Array],
    outputs: dict[int, tuple[int, ...]],
    *,
    axis: int,
    reverse: bool = True,
    window: int = 0,
    **_: Any,
) -> tuple[list[int], list[Array]]:
    """The fields of a call, and the arrays that it reads.

    The first operand has the job's shape. `outputs` has the shape of each one that is wanted.
    """
    lead, codes = next(iter(operands.values())), enumerations(library)
    shape, is_wide = tuple(lead.shape), type_name(lead) == "float64"
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    fields = [codes["form"][form], is_wide, outer, shape[axis], inner]
    fields += [reverse, window, len(operands) + len(outputs)]

    arrays, before, after = [], shape[:axis], shape[axis + 1 :]
    for name, x in operands.items():
        x, own = _in_known_type(name, x, codes["type"]), tuple(x.shape)
        slabs, columns = _side(own[:axis], before), _side(own[axis + 1 :], after)
        filled = (*slabs.shape, own[axis], *columns.shape)
        arrays.append(x if filled == own else broadcast_to(x, filled))
        fields += [
            codes["operand"][name],
            codes["type"][type_name(x)],
            own[axis],
            *slabs.counts,
            *columns.counts,
        ]
    for output, its_shape in outputs.items():
        fields += [codes["operand"][f"output{output}"], codes["type"]["float64" if is_wide else "float32"]]
        fields += [its_shape[axis], 1, outer, 1, inner]
    return fields, arrays


def type_name(x: Array) -> str:
    """The kernels' name for the type of an array or a tensor."""
    return _name_of(x.dtype)


@functools.cache
def _name_of(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return _SAME_BITS.get(name, name)


def _in_known_type(name: str, x: Array, types: dict[str, int]) -> Array:
    """`x` itself, unless it is of a rare type."""
    if name == "segment_ids" and x.dtype.itemsize < 4:
        return cast(x, int)
    return x if type_name(x) in types else cast(x, bool)


class _Side(NamedTuple):
    """An array's axes on one side of time, as the kernel reads them."""

    shape: tuple[int, ...]  # with no axis of 1 left between two longer ones
    counts: tuple[
        int, int
    ]  # once flattened: how many times in a row each element counts, and how many there are


@functools.lru_cache(maxsize=1024)
def _side(own: tuple[int, ...], whole: tuple[int, ...]) -> _Side:
    longer = [i for i, length in enumerate(own) if length != 1]
    spanned = range(longer[0], longer[-1] + 1) if longer else range(0)
    shape = tuple(length if i in spanned else 1 for i, length in enumerate(whole))
    return _Side(shape, (math.prod(whole[spanned.stop :]), math.prod(shape)))


class Status(NamedTuple):
    """Whether the kernel can run, or why not; the instruction set in use, and all that this CPU has."""

    available: bool
    reason: str | None = None
    isa: str | None = None
    isas: tuple[str, ...] = ()


def find_library(variable: str, installed: str) -> Path:
    """The file that an environment variable names, or else the installed one."""
    named = os.environ.get(variable)
    return Path(named or str(importlib.resources.files("returnscan.backend") / installed)).absolute()
