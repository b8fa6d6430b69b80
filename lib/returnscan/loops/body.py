"""A loop's body: which leaves of its carry depend on which, and each leaf's `a`, `b` and cut."""

import graphlib
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax import lax

from returnscan.arrays.placement import full_as
from returnscan.loops.rules import Form, NotAffine, Rule
from returnscan.loops.traced_function import TracedFunction, Value
from returnscan.scan.operator import Affine, Tree

Step = Callable[[Tree, Tree], tuple[Tree, Tree]]


class Body:
    """A loop's body: the carry's leaves `old` and `new`, and the `order` to solve those that change."""

    def __init__(self, step: Step, init: Tree, xs: Tree, length: int | None = None) -> None:
        if not callable(step):
            raise TypeError(f"step must be a function of (carry, row), got {step!r:.60}")
        if not jax.tree.leaves(xs) and length is None:
            raise ValueError(f"xs must hold an array, got {xs!r}; without one, pass length")
        types = []

        @wraps(step)
        def watched(carry: Tree, row: Tree) -> tuple[Tree, Tree]:
            types.append(jax.tree.map(jax.typeof, (carry, row)))
            return step(carry, row)

        # lax.scan checks the arguments, and settles the type of a Python number.
        with jax.disable_jit(False):
            self.result_types = jax.eval_shape(lambda: lax.scan(watched, init, xs, length))
        given: Any = next((np.shape(x)[0] for x in jax.tree.leaves(xs)), length)
        self.length: Any = given if jax.export.is_symbolic_dim(given) else int(given)
        self.traced = TracedFunction(step, *types[-1])
        self.names = [f"carry{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(init)]
        count = len(self.names)
        self.old, self.row = self.traced.inputs[:count], self.traced.inputs[count:]
        self.new = self.traced.outputs[:count]
        for op in self.traced.instructions:
            if op.has_effects:
                raise NotAffine(f"`{op.name}` at {op.place} has a side effect, which needs a loop")
        reads = [self.traced.inputs_of(new) - {old} for old, new in zip(self.old, self.new, strict=True)]
        graph = {leaf: [i for i in range(count) if self.old[i] in reads[leaf]] for leaf in range(count)}
        try:
            order = list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            names = " and ".join(self.names[leaf] for leaf in sorted(set(error.args[1])))
            raise NotAffine(f"{names} are each made from another's previous value") from None
        self.order = [leaf for leaf in order if self.old[leaf] is not self.new[leaf]]

    def made_from(self, leaf: int) -> set[Value]:
        """A leaf, and all that is made from it on the way to its next value."""
        made = {self.old[leaf]}
        for op in self.traced.leading_to([self.new[leaf]]):
            if made.intersection(op.inputs):
                made.update(op.outputs)
        return made

    def stopped(self, leaf: int) -> list[Value]:
        """What `stop_gradient` makes of a leaf, on the way to its next value."""
        if not jnp.issubdtype(self.old[leaf].type.dtype, jnp.inexact):
            return []
        stops = [op.outputs[0] for op in self.traced.instructions if op.name == "stop_gradient"]
        made = self.made_from(leaf)
        return [value for value in stops if value in made]

    def coefficients(self, leaf: int, given: Mapping[Value, Any]) -> Affine:
        """One row's step for a leaf that reads itself, from the row and earlier leaves; no cut is None."""
        old, name, shape = self.old[leaf], self.names[leaf], self.old[leaf].type.shape
        rule = Rule(name, old.type, [value.type.dtype for value in self.made_from(leaf)])
        [y] = self.traced.evaluate([self.new[leaf]], {**given, old: Form(1, None, False)}, rule)
        y = y if isinstance(y, Form) else Form(*rule.parts(y))
        if y.sources is not None and np.any((y.sources != rule.sources(None, shape)) & (y.sources >= 0)):
            raise NotAffine(f"{y.moved_by} moves elements of {name} to other places")
        a, cut = jnp.array(y.a, rule.dtype, ndmin=len(shape)), jnp.array(y.cut, bool, ndmin=len(shape))
        return Affine(a, full_as(old.type, rule.term(y), rule.dtype), None if y.cut is False else cut)
