"""A traced function as a flat list of operations, which can be run on other things than arrays."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr"}
_ONE_CALL_AT_A_TIME = {"ffi_call", "pure_callback", "rng_bit_generator", "rng_uniform"}


@dataclass(eq=False)
class Value:
    """An array that the program takes or makes."""

    type: Any


class Instruction(NamedTuple):
    """One operation, and its `place` in the source. `run(*arrays, **other_params)` gives its outputs."""

    name: str
    inputs: list[Value]
    outputs: list[Value]
    run: Callable[..., list[Any]]
    params: Mapping[str, Any]
    place: str
    has_effects: bool = False
    has_own_backward_pass: bool = False


Rule = Callable[[Instruction, list[Any]], Sequence[Any]]


class TracedFunction:
    """What `function(*arguments)` does to the leaves of its arguments, which may be arrays or their types.

    Calls of jitted functions are written out. So is each branch of a `cond`, whose operands pass through a
    `branch_input` and whose results meet in a `select_n`. A literal or a captured array is a `constant`.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        # JAX would reuse its trace of a function that it has seen, with the variables that it had then.
        closed, self.result = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)
        self.instructions: list[Instruction] = []
        self.inputs = [Value(kind) for kind in closed.in_avals]
        self.outputs = self._write_out(closed, self.inputs, "")
        self.can_be_vectorised = all(
            _can_be_vectorised(inner) for equation in closed.jaxpr.eqns for inner in _within(equation)
        )

    def leading_to(self, wanted: Sequence[Value], given: Collection[Value] = ()) -> list[Instruction]:
        """The instructions that make `wanted` from the inputs and what is `given`, in order."""
        needed, found = set(wanted).difference(given), []
        for instruction in reversed(self.instructions):
            if needed.intersection(instruction.outputs):
                needed.update(value for value in instruction.inputs if value not in given)
                found.append(instruction)
        return found[::-1]

    def inputs_of(self, value: Value) -> set[Value]:
        """The inputs that a value is made from."""
        read = {x for instruction in self.leading_to([value]) for x in instruction.inputs}
        return (read | {value}).intersection(self.inputs)

    def evaluate(
        self, wanted: Sequence[Value], given: Mapping[Value, Any], rule: Rule = lambda op, xs: op.run(*xs)
    ) -> list[Any]:
        """`wanted`, where `rule(instruction, operands)` gives each instruction's outputs."""
        computed = dict(given)
        for instruction in self.leading_to(wanted, given):
            results = rule(instruction, [computed[value] for value in instruction.inputs])
            computed.update(zip(instruction.outputs, results, strict=True))
        return [computed[value] for value in wanted]

    def _add(self, name: str, inputs: list[Value], kind: Any, function: Any, place: str) -> Value:
        result = Value(kind)
        self.instructions.append(Instruction(name, inputs, [result], lambda *x: [function(*x)], {}, place))
        return result

    def _write_out(self, body: ClosedJaxpr | Jaxpr, inputs: list[Value], caller: str) -> list[Value]:
        jaxpr, constants = (body.jaxpr, body.consts) if isinstance(body, ClosedJaxpr) else (body, [])
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, constant in zip(jaxpr.constvars, constants, strict=True):
            values[variable] = self._add("constant", [], variable.aval, lambda x=constant: x, caller)

        def read(atom: Any) -> Value:
            if isinstance(atom, Literal):
                return self._add("constant", [], atom.aval, lambda: atom.val, caller)
            return values[atom]

        for equation in jaxpr.eqns:
            name, operands = equation.primitive.name, [read(atom) for atom in equation.invars]
            place = source_info_util.summarize(equation.source_info) or caller  # JAX's own code gives none.
            if name in _CALLS:
                results = self._write_out(equation.params[_CALLS[name]], operands, place)
            elif name == "cond" and equation.params.get("branches_platforms") is None:
                results = self._write_branches(equation.params["branches"], operands, place)
            else:
                if name.startswith("custom_") and "call_jaxpr" in equation.params:
                    name = f"{name}:{equation.params['call_jaxpr'].jaxpr.debug_info.func_name}"
                results, run = (
                    [Value(variable.aval) for variable in equation.outvars],
                    partial(_bind, equation),
                )
                effects = any(type(effect).__name__ != "NamedAxisEffect" for effect in equation.effects)
                backward = any(_is_custom_vjp(inner) for inner in _within(equation))
                self.instructions.append(
                    Instruction(name, operands, results, run, equation.params, place, effects, backward)
                )
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _write_branches(
        self, branches: Sequence[ClosedJaxpr], inputs: list[Value], place: str
    ) -> list[Value]:
        (index, *operands), results = inputs, []
        for number, branch in enumerate(branches):
            guard = partial(_branch_input, number)
            guarded = [self._add("branch_input", [index, x], x.type, guard, place) for x in operands]
            results.append(self._write_out(branch, guarded, place))
        return [
            self._add("select_n", [index, *cases], cases[0].type, lax.select_n, place)
            for cases in zip(*results, strict=True)
        ]


def as_weak_as(x: Any, kind: Any) -> Any:
    """`x`, weakly typed if `kind` is: like a Python number, it then takes the type of what it meets."""
    if not kind.weak_type:
        return x
    return lax.convert_element_type_p.bind(x, new_dtype=x.dtype, weak_type=True, sharding=None)


def _within(equation: JaxprEqn) -> Iterator[JaxprEqn]:
    """An equation, and those of all the functions that it calls."""
    yield equation
    for parameter in equation.params.values():
        for body in parameter if isinstance(parameter, tuple) else [parameter]:
            for inner in body.eqns if isinstance(body, Jaxpr | ClosedJaxpr) else []:
                yield from _within(inner)


def _is_custom_vjp(equation: JaxprEqn) -> bool:
    return equation.primitive.name.startswith("custom_vjp")


def _can_be_vectorised(equation: JaxprEqn) -> bool:
    """Whether `vmap` gives what a loop gives.

    Of the kinds of random key, that holds for Threefry alone. A custom backward pass might get the sum of all
    rows' gradients, and need not be linear.
    """
    types = [atom.aval.dtype for atom in equation.invars if hasattr(atom.aval, "dtype")]
    keys = {str(dtype) for dtype in types if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)}
    is_special = equation.primitive.name in _ONE_CALL_AT_A_TIME or _is_custom_vjp(equation)
    return keys <= {"key<fry>"} and not is_special


def _bind(equation: JaxprEqn, *operands: Any, **other_params: Any) -> list[Any]:
    primitive = equation.primitive
    params: Any = primitive.get_bind_params({**equation.params, **other_params})
    functions = []
    if isinstance(params, tuple):  # An older JAX passes the functions that a primitive calls by position.
        functions, params = params
    with equation.ctx.manager:
        results = primitive.bind(*functions, *operands, **params)
    return results if primitive.multiple_results else [results]


def _branch_input(number: int, index: Any, x: Any) -> Any:
    """`x`, which gets no gradient, and so no NaN, from a branch that is not taken."""
    is_float = jnp.issubdtype(jax.typeof(x).dtype, jnp.inexact)
    return jnp.where(index == number, x, lax.stop_gradient(x)) if is_float else x
