"""Families of maps that are closed under composition, and how a step is brought to the form of one.

A map acts on `y`, one leaf of the carry, element by element. The step's program is run with a map in place
of `y`. Each operation gives the next map, and one that leaves the family is refused.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import sympy

from returnscan.loops.traced_function import Instruction, TracedFunction, Value
from returnscan.workbook.study import python_source
from returnscan.workbook.study.python_source import call, number

Entries = Mapping[str, Any]
Call = Callable[..., Any]  # writes a call such as max(x, y), as Python or as LaTeX

INFINITY = number(jnp.inf)
LOGADDEXP, RELU = "custom_jvp_call:logaddexp", "custom_jvp_call:relu"

_SLOPES = (
    "It joins two terms that both read the carry, and only one of them has this bound or this slope. If a "
    "mask of 0 and 1 chooses between them, write that with `jnp.where`."
)
_WRAPS = "The product of many rows' factors would overflow an integer. Hold the carry as a float."
_MIXED = "Steps with `logaddexp` compose, and so do steps with `max` and `min`, but not steps with both."
_SCALED = (
    "Steps with `logaddexp` compose only at one constant temperature, and only if no discount or other "
    "factor multiplies the carry. End an episode with `jnp.where`, and not with a factor of 0."
)


class OutsideFamily(Exception):
    """An operation takes the step out of a family. `reason` says why, if there is more to say."""

    def __init__(self, op: Instruction, reason: str = "", at_the_end: bool = False) -> None:
        self.op, self.reason = op, reason
        self.at_the_end = at_the_end  # The family followed the whole step before this showed.


class Family(NamedTuple):
    """A kind of map, with the names of the entries of its elements.

    The last entry holds the carry: composing does to it what the map does to `y`.
    """

    kind: str  # "affine", "clipped", "median", "soft" or "matrix"
    entries: tuple[str, ...]
    temperature: Any = 1

    def apply(self, write: Call, element: Entries, y: Any) -> Any:
        """The map's value at `y`."""
        if self.kind == "matrix":
            return element["A"] * y + element["b"]
        if self.kind == "soft":
            tau = self.temperature
            return tau * write("logaddexp", (y + element.get("shift", 0)) / tau, element["floor"] / tau)
        line = self._line(write, element, y)
        bounds = [element[name] for name in ("low", "high", "p", "q") if name in element]
        if len(bounds) == 2:
            return write("median" if self.kind == "median" else "clip", line, *bounds)
        return write("max" if "low" in element else "min", line, *bounds) if bounds else line

    def compose(self, write: Call, first: Entries, second: Entries) -> dict[str, Any]:
        """The element of the one map that does `first` and then `second`."""

        def entry(name: str) -> Any:
            if name in ("a", "A"):
                return second[name] * first[name]
            if name == "shift":
                return first[name] + second[name]
            if name == "b" and self.kind != "matrix":
                return self._line(write, second, first["b"])
            return self.apply(write, second, first[name])

        return {name: entry(name) for name in self.entries}

    def _line(self, write: Call, element: Entries, y: Any) -> Any:
        if "a" in element and self.kind == "affine":
            y = element["a"] * y
        elif "a" in element:
            y = write("scale_or_flip" if self.kind == "median" else "scale", element["a"], y)
        return y + element.get("b", 0)


class Facts(Protocol):
    """What the example's rows show about an expression."""

    def sign(self, expression: Any) -> int:
        """1 if it is never negative, -1 if it is never positive, and 0 otherwise. The answer is relied on."""

    def is_never_negative(self, expression: Any) -> bool:
        """The same question, where only a yes is relied on."""

    def is_always(self, expression: Any, value: float) -> bool:
        """Whether it is this number, whatever the row."""

    def is_constant(self, expression: Any) -> bool:
        """Whether it is the same on every row."""


@dataclasses.dataclass(frozen=True)
class Clipped:
    """`min(max(a*y + b, low), high)`, where a bound that is None is absent.

    `far` stands in for an absent bound where one is needed. It is infinite, unless the leaf holds no floats.
    """

    facts: Facts
    far: Any
    a: Any = sympy.S.One
    b: Any = sympy.S.Zero
    low: Any = None
    high: Any = None

    def plus(self, term: Any) -> "Clipped":
        low, high = (None if x is None else x + term for x in (self.low, self.high))
        return dataclasses.replace(self, b=self.b + term, low=low, high=high)

    def times(self, factor: Any) -> "Clipped":
        if self.is_affine:
            return dataclasses.replace(self, a=factor * self.a, b=factor * self.b)
        sign, low, high = self.facts.sign(factor), self.low, self.high

        def scaled(x: Any) -> Any:
            if x is None or x == 0 or python_source.is_literal(factor) or self.far != INFINITY:
                return None if x is None else factor * x
            return sign * call("scale", sign * factor, x) if sign else call("scale_or_flip", factor, x)

        if sign <= 0:
            high, low = self.ends() if sign == 0 or None not in (low, high) else (low, high)
        low, high = scaled(low), scaled(high)
        if sign == 0:
            low, high = call("min", low, high), call("max", low, high)
        return dataclasses.replace(self, a=factor * self.a, b=scaled(self.b), low=low, high=high)

    def joined(self, op: Instruction, name: str, other: Any) -> "Clipped":
        """The `max` or the `min` of this map and a number."""
        if name == "logaddexp":
            raise OutsideFamily(op, "" if self.is_affine else _MIXED)
        if name == "min":
            return dataclasses.replace(
                self, high=other if self.high is None else call(name, self.high, other)
            )
        low = other if self.low is None else call(name, self.low, other)
        return dataclasses.replace(
            self, low=low, high=None if self.high is None else call(name, self.high, other)
        )

    def merged(self, op: Instruction, name: str, other: "Clipped") -> "Clipped":
        """The sum, the `max` or the `min` of two maps."""
        if self.is_affine and other.is_affine:
            if name == "add":
                return dataclasses.replace(self, a=self.a + other.a, b=self.b + other.b)
            if name != "logaddexp" and self.a == other.a:
                return dataclasses.replace(self, b=call(name, self.b, other.b))
        bounded, line = (other, self) if self.is_affine else (self, other)
        if name == "add" and line.is_affine and None in (bounded.low, bounded.high) and self.a + other.a == 0:
            # As in `y - min(y, c)`, the slopes cancel: the bound becomes the line, and the line the bound.
            level, side = self.b + other.b, "high" if bounded.low is None else "low"
            return dataclasses.replace(line, b=line.b + getattr(bounded, side), **{side: level})
        raise OutsideFamily(op, _SLOPES)

    def unless(self, op: Instruction, condition: Any, other: "Clipped") -> "Clipped":
        """`other` where `condition` holds, and this map elsewhere."""

        def chosen(name: str, absent: Any) -> Any:
            own, theirs = getattr(self, name), getattr(other, name)
            if own is None and theirs is None:
                return None
            return where(condition, absent if theirs is None else theirs, absent if own is None else own)

        absent = {"a": None, "b": None, "low": _opposite(self.far), "high": self.far}
        return dataclasses.replace(self, **{name: chosen(name, x) for name, x in absent.items()})

    def constant(self, value: Any) -> "Clipped | None":
        """The map that ignores `y`, if it is wanted as a term of this one."""
        return dataclasses.replace(self, a=sympy.S.Zero, b=value) if self.is_affine else None

    @property
    def is_affine(self) -> bool:
        return self.low is None and self.high is None

    def ends(self) -> tuple[Any, Any]:
        """The least and the greatest value of the map."""
        if self.low is None or self.high is None:
            return -self.far if self.low is None else self.low, self.far if self.high is None else self.high
        gap = self.high - self.low
        is_ordered = self.facts.is_constant(gap) and self.facts.is_never_negative(gap)
        return self.low if is_ordered else call("min", self.low, self.high), self.high

    def element(self, at_fault: Instruction) -> tuple[Family, dict[str, Any]]:
        """The smallest family that holds this map, and its element there."""
        line = {name: x for name, x, usual in (("a", self.a, 1), ("b", self.b, 0)) if x != usual}
        if self.is_affine:
            kind, entries = "affine", line | {"b": self.b}
        elif (
            self.far != INFINITY
            and "a" in line
            and not self.facts.is_never_negative(1 - python_source.call("abs", self.a))
        ):
            raise OutsideFamily(at_fault, _WRAPS, at_the_end=True)
        elif self.facts.is_never_negative(self.a):
            bounds = {name: x for name, x in (("low", self.low), ("high", self.high)) if x is not None}
            kind, entries = "clipped", line | bounds
        else:  # A negative factor swaps the bounds. A median does not mind their order.
            kind, entries = "median", line | dict(zip("pq", self.ends(), strict=True))
        return Family(kind, tuple(entries)), entries


@dataclasses.dataclass(frozen=True)
class Soft:
    """`scale * tau * logaddexp((y + shift)/tau, floor/tau)`, or `scale * (y + shift)` with no floor."""

    facts: Facts
    scale: Any = sympy.S.One
    shift: Any = sympy.S.Zero
    floor: Any = None
    tau: Any = None
    last_logaddexp: Instruction | None = None

    def plus(self, term: Any) -> "Soft":
        term = term / self.scale
        floor = None if self.floor is None else self.floor + term
        return dataclasses.replace(self, shift=self.shift + term, floor=floor)

    def times(self, factor: Any) -> "Soft":
        return dataclasses.replace(self, scale=self.scale * factor)

    def joined(self, op: Instruction, name: str, other: Any) -> "Soft":
        """The `logaddexp` of this map and a number."""
        if name != "logaddexp":
            raise OutsideFamily(op, "" if self.tau is None else _MIXED)
        heated = self._at_temperature(op)
        floor = other if self.floor is None else call(name, self.floor * self.scale, other)
        return dataclasses.replace(heated, floor=floor / self.scale)

    def merged(self, op: Instruction, name: str, other: "Soft") -> "Soft":
        """The `logaddexp` of two maps."""
        if name != "logaddexp" or self.scale != other.scale:
            raise OutsideFamily(op, _SLOPES)
        own = self._at_temperature(op)
        shift = call(name, self.shift * self.scale, other._at_temperature(op).shift * self.scale) / self.scale
        own = dataclasses.replace(own, shift=shift)
        return own if other.floor is None else own.joined(op, name, other.floor * self.scale)

    def unless(self, op: Instruction, condition: Any, other: "Soft") -> "Soft":
        """`other` where `condition` holds, and this map elsewhere."""
        heated = self if other.tau is None else other
        if not self.facts.is_always(self.scale / other.scale, 1) or (
            self.tau is not None and not self.facts.is_always(self.tau / heated.tau, 1)
        ):
            raise OutsideFamily(op, _SCALED)
        shift = where(condition, other.shift, self.shift)
        if self.floor is None and other.floor is None:
            return dataclasses.replace(heated, shift=shift)
        floors = (heated._no_floor() if x is None else x for x in (other.floor, self.floor))
        return dataclasses.replace(heated, shift=shift, floor=where(condition, *floors))

    def constant(self, value: Any) -> None:
        return None

    def element(self, at_fault: Instruction) -> tuple[Family, dict[str, Any]]:
        """The family at this temperature, and the map's element there."""
        if self.last_logaddexp is None:
            raise OutsideFamily(at_fault)
        if not self.facts.is_always(self.scale, 1):
            raise OutsideFamily(self.last_logaddexp, _SCALED, at_the_end=True)
        floor = self._no_floor() if self.floor is None else self.floor
        entries = ({"shift": self.shift} if self.shift != 0 else {}) | {"floor": floor}
        return Family("soft", tuple(entries), self.tau), entries

    def _no_floor(self) -> Any:
        return -self.facts.sign(self.tau) * INFINITY

    def _at_temperature(self, op: Instruction) -> "Soft":
        if not self.facts.is_constant(self.scale) or self.facts.is_always(self.scale, 0):
            raise OutsideFamily(op, _SCALED)
        if self.tau is not None and not self.facts.is_always(self.tau * self.scale, 1):
            raise OutsideFamily(op, _SCALED)
        return dataclasses.replace(self, tau=1 / self.scale, last_logaddexp=op)


class Form(NamedTuple):
    """A map of `y`, except where `cut`: there a `where` has dropped `y`, and the result is `value`."""

    map: Any
    cut: Any = None
    value: Any = None


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if chosen == otherwise else call("where", condition, chosen, otherwise)


def _opposite(far: Any) -> Any:
    return number(False) if far == number(True) else -far


def follow(
    program: TracedFunction, old: Value, new: Value, start: Clipped | Soft, writer: python_source.Writer
) -> tuple[Family, dict[str, Any], Any]:
    """The family of the map from the leaf `old` to `new`, its element, and the condition for a cut."""
    forms = {old: Form(start)}
    for op in program.leading_to([new]):
        if any(x in forms for x in op.inputs):
            result = op.outputs[0].type
            if op.name not in _KNOWN or (result.shape, result.dtype) != (old.type.shape, old.type.dtype):
                raise OutsideFamily(op)
            forms[op.outputs[0]] = _after(op, [forms[x] if x in forms else writer[x] for x in op.inputs])
    form = forms[new]
    on_the_way = [op for op in program.leading_to([new]) if op.outputs[0] in forms]
    family, entries = form.map.element(max(on_the_way, key=lambda op: op.name == "mul"))
    if form.cut is not None:  # A scan starts afresh from the entry that holds the carry.
        entries[family.entries[-1]] = where(form.cut, form.value, entries[family.entries[-1]])
    return family, entries, number(False) if form.cut is None else form.cut


_JOINS = {"max": "max", "min": "min", "or": "max", "and": "min", LOGADDEXP: "logaddexp"}
_KNOWN = {*_JOINS, RELU, "add", "add_any", "sub", "neg", "mul", "div", "clamp", "select_n"}
_KNOWN |= {"convert_element_type", "broadcast_in_dim"}


def _after(op: Instruction, operands: Sequence[Any]) -> Form:
    """The form of an operation's result. An operand is a form, or an expression that does not read `y`."""
    kind = op.outputs[0].type.dtype.kind
    match op.name, operands:
        case "convert_element_type" | "broadcast_in_dim", [y]:
            return y
        case "neg", [y]:
            return _times(y, -1)
        case ("mul", [Form() as y, x]) | ("mul", [x, Form() as y]) if not isinstance(x, Form):
            return _times(y, x)
        case "div", [Form() as y, x] if not isinstance(x, Form) and kind in "fc":
            return _times(y, 1 / x)
        case "add" | "add_any", [x, y]:
            return _joined(op, "add", x, y)
        case "sub", [x, y]:
            return _joined(op, "add", x, _times(y, -1) if isinstance(y, Form) else -y)
        case "clamp", [low, y, high]:
            return _joined(op, "min", _joined(op, "max", y, low), high)
        case name, [y] if name == RELU:
            return _joined(op, "max", y, sympy.S.Zero)
        case name, [x, y] if name in _JOINS and kind != "c" and (kind == "b" or name not in ("and", "or")):
            return _joined(op, _JOINS[name], x, y)
        case "select_n", [which, chosen, *cases] if not isinstance(which, Form):
            for condition, case in zip(python_source.conditions(op, which), cases, strict=True):
                chosen = _selected(op, condition, case, chosen)
            return chosen
    raise OutsideFamily(op)


def _times(y: Form, factor: Any) -> Form:
    return Form(y.map.times(sympy.sympify(factor)), y.cut, None if y.cut is None else y.value * factor)


def _joined(op: Instruction, name: str, x: Any, y: Any) -> Any:
    """The sum, `max`, `min` or `logaddexp` of two operands."""

    def plainly(x: Any, y: Any) -> Any:
        return x + y if name == "add" else call(name, x, y)

    x, y = (x, y) if isinstance(x, Form) else (y, x)
    if not isinstance(x, Form):
        return plainly(x, y)
    if not isinstance(y, Form):
        joined = x.map.plus(y) if name == "add" else x.map.joined(op, name, y)
        return Form(joined, x.cut, None if x.cut is None else plainly(x.value, y))
    if x.cut == y.cut:
        return Form(
            x.map.merged(op, name, y.map), x.cut, None if x.cut is None else plainly(x.value, y.value)
        )
    merged = _with_cut_inside(op, x).merged(op, name, _with_cut_inside(op, y))
    if x.cut is None or y.cut is None:
        return Form(merged)
    return Form(merged, python_source.template("(%s & %s)", x.cut, y.cut), plainly(x.value, y.value))


def _with_cut_inside(op: Instruction, form: Form) -> Any:
    """One map that is the form everywhere, for an operand that is cut where the other is not."""
    if form.cut is None:
        return form.map
    if (constant := form.map.constant(form.value)) is None:
        raise OutsideFamily(op, _SLOPES)
    return form.map.unless(op, form.cut, constant)


def _selected(op: Instruction, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`where(condition, chosen, otherwise)`. A case that is no form drops `y`, and so is a cut."""
    cases = (chosen, otherwise)
    maps = [x.map for x in cases if isinstance(x, Form)]
    if not maps:
        return where(condition, *cases)
    selected = maps[1].unless(op, condition, maps[0]) if len(maps) == 2 else maps[0]
    yes, no = number(True), number(False)
    cuts = [yes if not isinstance(x, Form) else no if x.cut is None else x.cut for x in cases]
    values = [x.value if isinstance(x, Form) else x for x in cases]
    if cuts == [no, no]:
        return Form(selected)
    if cuts == [no, yes]:
        cut = python_source.template("jnp.invert(%s)", condition)
    else:
        cut = condition if cuts == [yes, no] else where(condition, *cuts)
    known = [x for x in values if x is not None]
    return Form(selected, cut, where(condition, *known) if len(known) == 2 else known[0])
