"""Calling the function under audit, and reading what it gives."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from returnscan.testing import rollouts
from returnscan.testing.rollouts import PARAMETERS, Rollout

_NEEDS = {
    "gae": ("rewards", "values", "gamma", "lam"),
    "discounted_return": ("rewards", "gamma"),
    "lambda_return": ("rewards", "gamma", "lam"),
    "n_step_return": ("rewards", "gamma", "n"),
    "vtrace": ("rewards", "values", "log_ratios", "gamma"),
}
ESTIMATORS = tuple(_NEEDS)
WITH_ADVANTAGES = ("gae", "vtrace")
EPSILON = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}


class NoResult(Exception):
    """The function raised an error, or gave something that is no result. The message says which."""

    def __init__(self, message: str, rollout: Rollout) -> None:
        super().__init__(message)
        self.rollout = rollout


class Subject:
    """A function, with what is known about calling it. Rollouts and results are [T, B] outside this class."""

    def __init__(
        self, function: Callable[..., Any], estimator: str, axis: int, shape: Sequence[int | None] | None
    ) -> None:
        if estimator not in _NEEDS:
            raise ValueError(f"estimator is {estimator!r}; it must be one of {', '.join(map(repr, _NEEDS))}")
        shape = (None, None) if shape is None else shape
        sizes = list(shape) if isinstance(shape, tuple | list) else []
        if len(sizes) not in (1, 2) or not all(
            n is None or (isinstance(n, int | np.integer) and n > 0) for n in sizes
        ):
            raise ValueError(
                f"shape is {shape!r}; give the shape of rewards as one or two positive sizes, such as (128, "
                "4), with None for a size that may vary"
            )
        if not isinstance(axis, int | np.integer) or not -len(sizes) <= axis < len(sizes):
            raise ValueError(f"axis is {axis!r}; it must be 0 for [T, B] or [T], or 1 for [B, T]")
        self.function = function
        self.estimator: str = estimator
        self.takes: frozenset[str] = _parameters(function, estimator)
        self.flat, self.transposed = len(sizes) == 1, axis % len(sizes) == 1
        self.rows: int | None = sizes.pop(axis)  # None if it may vary
        self.width: int | None = sizes[0] if sizes else 1
        self.outputs: int = 0  # 2 if it gives advantages and returns; known after the first call
        self.types: set[str] = set()  # of all its results
        self.writes: list[tuple[str, Rollout]] = []  # each argument that it changed, and in which call

    def consistent(self, draft: Rollout) -> Rollout:
        return rollouts.consistent(draft, self.takes)

    def results(self, rollout: Rollout) -> np.ndarray:
        """The function's outputs, as [outputs, T, B], from as many calls as the rollout's width demands."""
        T, B = rollout["rewards"].shape
        width = self.width or rollout["width"]
        pieces = (rollouts.part(rollout, slice(first, first + width)) for first in range(0, B, width))
        return np.concatenate([self._call(self.fitted(piece)) for piece in pieces], axis=2)[:, -T:, :B]

    def fitted(self, rollout: Rollout) -> Rollout:
        """The rollout, padded to the only shape that the function takes, if there is one."""
        T, B = rollout["rewards"].shape
        shape = self.rows or T, self.width or B
        return rollout if shape == (T, B) else self.consistent(rollouts.padded(rollout, *shape))

    def arguments(self, rollout: Rollout) -> dict[str, Any]:
        """Fresh copies of what the function takes, in its own layout."""

        def laid_out(x: Any) -> Any:
            if not isinstance(x, np.ndarray):
                return x
            return np.array(x[..., 0] if self.flat else x.T if self.transposed else x, order="C")

        return {name: laid_out(rollout[name]) for name in PARAMETERS if name in self.takes}

    def _call(self, rollout: Rollout) -> np.ndarray:
        given, original = self.arguments(rollout), self.arguments(rollout)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                result = self.function(**given)
        except Exception as error:
            raise NoResult(f"It raised {type(error).__name__}: {error}", rollout) from error

        shape = original["rewards"].shape
        wanted = f"an array of shape {shape}" + (
            ", or a pair of them" if self.estimator in WITH_ADVANTAGES else ""
        )
        try:
            array = self._array(result)
        except (TypeError, ValueError):
            raise NoResult(f"It gave {_described(result)}, and should give {wanted}.", rollout) from None
        is_pair = self.estimator in WITH_ADVANTAGES and array.shape == (2, *shape)
        outputs = 2 if is_pair else 1
        if not (is_pair or array.shape == shape) or self.outputs not in (0, outputs):
            raise NoResult(f"It gave {_described(result)}, and should give {wanted}.", rollout)
        self.outputs = outputs

        changed = [name for name in given if not np.array_equal(given[name], original[name], equal_nan=True)]
        self.writes += [(name, rollout) for name in changed]
        array = array.reshape(outputs, shape[0], -1)
        return array.swapaxes(1, 2) if self.transposed else array

    def _array(self, result: Any) -> np.ndarray:
        """A float64 copy of an array, a tensor, or nested lists of them."""
        if isinstance(result, list | tuple):
            return np.array([self._array(item) for item in result])
        self.types.add(str(getattr(result, "dtype", "float64")).removeprefix("torch."))
        if hasattr(result, "detach"):
            result = result.detach().cpu().double().numpy()
        return np.array(result, np.float64)


def _described(result: Any) -> str:
    if isinstance(result, tuple) and 0 < len(result) < 5:
        return f"a tuple of {' and '.join(map(_described, result))}"
    if hasattr(result, "shape"):
        return f"an array of shape {tuple(result.shape)}"
    if isinstance(result, list | tuple):
        return f"a {type(result).__name__} of {len(result)} items"
    return "None" if result is None else f"an object of type {type(result).__name__}"


def _parameters(function: Callable[..., Any], estimator: str) -> frozenset[str]:
    """The names of the inputs that a function takes."""
    if not callable(function):
        raise TypeError(f"audit needs the function itself, but got {_described(function)}")
    defaults = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name in PARAMETERS and parameter.kind == parameter.POSITIONAL_ONLY:
            raise TypeError(f"audit passes {name!r} by keyword, but the function takes it only by position")
        if name in PARAMETERS:
            defaults[name] = parameter.default
        elif parameter.default is parameter.empty:
            raise TypeError(
                f"audit cannot supply the parameter {name!r}. Wrap the function in one that takes, by "
                f"keyword, any of: {', '.join(PARAMETERS)}"
            )
    if missing := [name for name in _NEEDS[estimator] if name not in defaults]:
        raise TypeError(
            f"to be audited as {estimator!r}, the function must also take {' and '.join(missing)}. Wrap it "
            "in one that does, or choose another estimator"
        )
    if defaults.get("next_values", 0) is None and defaults.get("last_value", 0) is None:
        del defaults["last_value"]  # Two optional ways to give the same thing are alternatives.
    return frozenset(defaults)
