"""Checking and converting a function's arguments by the roles in its signature."""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import (
    Annotated,
    Any,
    Generic,
    ParamSpec,
    TypeAlias,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

import jax
import jax.numpy as jnp
from jax import Array

from returnscan.arguments import docstrings, shapes
from returnscan.arguments.contents import as_array, float_dtype, for_jax
from returnscan.arguments.roles import ArrayRole, SettingRole
from returnscan.arrays.operations import cast, element_kind, is_single, spread
from returnscan.arrays.placement import mesh_axes, split_like

P = ParamSpec("P")
R = TypeVar("R")
Settings: TypeAlias = dict[str, Any]


class Convention(Generic[R]):
    """What a function's signature says of its arguments, and the steps of a call that all arrays share."""

    def __init__(self, body: Callable[..., R], keeps_types: bool = False, takes_empty: bool = False) -> None:
        self.body, self.keeps_types, self.takes_empty = body, keeps_types, takes_empty
        hints, parameters = get_type_hints(body, include_extras=True), inspect.signature(body).parameters
        self.result: Any = hints.get("return")
        self.positional = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        self.defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}

        notes = {name: _notes(hints.get(name)) for name in parameters}
        self.arrays, self.settings = _of_type(ArrayRole, notes), _of_type(SettingRole, notes)
        self.meanings = dict.fromkeys(parameters, "") | _of_type(str, notes)
        self.lead = next((name for name, role in self.arrays.items() if role.fit is shapes.leading), "")
        if lacking := sorted(parameters.keys() - self.arrays.keys() - self.settings.keys()):
            raise TypeError(
                f"{body.__name__} gives no role to {', '.join(lacking)}; annotate each argument with one "
                "from returnscan.arguments.roles, such as Factor or Count"
            )
        if not self.lead:
            raise TypeError(
                f"{body.__name__} needs an argument that sets the shape, such as one of role Leading"
            )
        if self.result is not Array and not hasattr(self.result, "_fields"):
            raise TypeError(f"{body.__name__} must be annotated to return an Array, or a NamedTuple of them")

    def read(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], as_array: Callable[[str, Any], Any]
    ) -> tuple[dict[str, Any], Settings]:
        """The arrays and the settings of one call, with their values checked, less those left as None."""
        given = dict(zip(self.positional, args, strict=False), **kwargs)
        complete = self.defaults | given
        if len(given) != len(args) + len(kwargs) or complete.keys() != self.meanings.keys():
            self.body(*args, **kwargs)  # The call does not fit the signature, and Python says how.
        arrays, settings = {}, {}
        for name, value in complete.items():
            if value is None and self.defaults.get(name, ...) is None:
                continue
            if name in self.settings:
                settings[name] = self.settings[name].read(name, value)
                continue
            arrays[name] = as_array(name, value)
            if check := self.arrays[name].check:
                check(name, arrays[name])
        return arrays, settings

    def check_together(self, arrays: dict[str, Any], settings: Settings) -> None:
        """The checks on the values of several arguments, for a call whose shapes have been found to fit."""
        for name in arrays:
            if check := self.arrays[name].check_among_others:
                check(arrays, settings)

    def keeps_type_of(self, name: str, x: Any, is_wide: bool) -> bool:
        """Whether this array reaches the body in its own type, given whether the call is in float64."""
        if not self.keeps_types or isinstance(x, float):
            return False
        is_narrow = not is_wide and x.dtype.itemsize == 2 and element_kind(x) is float
        return (is_narrow or self.arrays[name].holds is bool) and not is_single(x) and 0 not in x.shape

    def fit(self, arrays: dict[str, Array], settings: Settings) -> tuple[dict[str, Array], Settings]:
        """The arrays at the rank of the leading one, and the settings with `axis` counted from the front."""
        shape, axis = tuple(arrays[self.lead].shape), settings.get("axis")
        axis = shapes.time_axis(self.lead, shape, axis) if isinstance(axis, int) else None
        layout = shapes.Layout(self.lead, shape, axis, arrays.keys() | settings.keys())
        fitted = {
            name: role.fit(name, arrays[name], layout) for name, role in self.arrays.items() if name in arrays
        }
        return fitted, settings if axis is None else settings | {"axis": axis}

    def call(self, arrays: dict[str, Array], settings: Settings) -> R:
        """The body's result. Unless it takes empty input, that gives an empty array for each output."""
        lead = arrays[self.lead]
        if 0 not in lead.shape or self.takes_empty:
            return self.body(**arrays, **settings)
        if self.result is Array:
            return spread(lead, lead)  # type: ignore[return-value]
        fields = get_type_hints(self.result, include_extras=True).values()
        types = [next(iter(_notes(field)), lead.dtype) for field in fields]
        return self.result(*(cast(spread(lead, lead), dtype) for dtype in types))


def checked(body: Callable[P, R]) -> Callable[P, R]:
    """`body` as a compiled JAX function whose arguments are checked and converted by their roles.

    The body gets non-empty arrays of one rank and one float type, flags as booleans, and a
    non-negative `axis`. Shapes are checked while tracing, so a repeated call pays only for the checks
    on values. A field of its result that is not of that float type says so, as in `Annotated[Array, int]`.
    """
    return _on_jax(Convention(body))


def checked_keeping_types(body: Callable[P, R]) -> Callable[P, R]:
    """Like `checked`, but arrays of flags and of 16-bit floats reach the body in the caller's own types.

    The body can then pass them to `fusion.compute` without a copy. Before any other use it must convert
    them, and only once, or their gradients would be summed in 16 bits.
    """
    return _on_jax(Convention(body, keeps_types=True))


def checked_even_if_empty(body: Callable[P, R]) -> Callable[P, R]:
    """Like `checked`, for a body that takes empty arrays, since not all its results are then empty."""
    return _on_jax(Convention(body, takes_empty=True))


def _on_jax(convention: Convention[R]) -> Callable[..., R]:
    body, roles = convention.body, convention.arrays

    def traced(arrays: dict[str, Any], static: tuple[tuple[str, Hashable], ...]) -> R:
        types: dict[type, Any] = {
            bool: bool,
            float: float_dtype(*(x for name, x in arrays.items() if roles[name].sets_precision)),
        }
        kept = {
            name
            for name, x in arrays.items()
            if convention.keeps_type_of(name, x, types[float] == jnp.float64)
        }
        arrays = {
            name: jnp.asarray(x, None if name in kept else types.get(roles[name].holds))
            for name, x in arrays.items()
        }
        arrays, settings = convention.fit(arrays, dict(static))
        for name, x in arrays.items():
            if "axis" in settings and mesh_axes(x)[settings["axis"]] is not None:
                remedy = "split another axis, or none"
                if "time_axis_name" in convention.settings:
                    remedy += ", or call this inside jax.shard_map with time_axis_name"
                raise ValueError(f"{name} has its time axis split over devices; {remedy}")
        if "axis" in settings:  # Split alike here, each argument gets a gradient that is split as it was.
            lead = split_like(arrays[convention.lead], list(arrays.values()))
            arrays = {name: split_like(x, [lead]) for name, x in arrays.items()}
        return convention.call(arrays, settings)

    traced.__name__ = body.__name__
    compiled = jax.jit(traced, static_argnums=1)

    @functools.wraps(body)
    def function(*args: Any, **kwargs: Any) -> R:
        arrays, settings = convention.read(args, kwargs, as_array)
        result = compiled(
            {name: for_jax(x, roles[name].holds) for name, x in arrays.items()}, tuple(settings.items())
        )
        convention.check_together(arrays, settings)
        return result

    function.__doc__ = body.__doc__ and docstrings.completed(body.__doc__, convention.meanings)
    function.convention = convention  # type: ignore[attr-defined]
    return function


def _notes(hint: Any) -> tuple[Any, ...]:
    """The metadata of `Annotated[...]`, also inside `... | None`."""
    annotated = next((one for one in (hint, *get_args(hint)) if get_origin(one) is Annotated), None)
    return get_args(annotated)[1:]


def _of_type(kind: type[R], notes: dict[str, tuple[Any, ...]]) -> dict[str, R]:
    return {name: note for name, found in notes.items() for note in found if isinstance(note, kind)}
