"""The names that a reader's code gives to its arguments' leaves and to its constants."""

import contextlib
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from returnscan.scan.operator import Tree


def of_leaves(function: Callable[..., Any], namespace: dict[str, Any], **arguments: Tree) -> list[str]:
    """A name for each leaf of `arguments`, which are passed by position.

    It is the leaf's key or field, or the first variable to hold it in the code of `namespace`, or its path.
    """
    variables: dict[int, str] = {}

    def watched(*given: Tree) -> None:
        positions = {id(leaf): position for position, leaf in enumerate(jax.tree.leaves(given))}

        def watch(frame: Any, *_: Any) -> Any:
            if frame.f_globals is not namespace:
                return None
            for name, value in frame.f_locals.items():
                if id(value) in positions and name != "_":
                    variables.setdefault(positions[id(value)], name)
            return watch

        debugger = sys.gettrace()
        sys.settrace(watch)
        try:
            with jax.disable_jit():  # A jitted function would be given other objects.
                function(*given)
        finally:
            sys.settrace(debugger)

    jax.eval_shape(watched, *arguments.values())
    paths = [(name, path) for name, tree in arguments.items() for path, _ in jax.tree.leaves_with_path(tree)]
    keys = [path and (getattr(path[-1], "name", None) or getattr(path[-1], "key", None)) for _, path in paths]
    short = [key if isinstance(key, str) else variables.get(position) for position, key in enumerate(keys)]
    counts = Counter(short)
    return [
        name if name and counts[name] == 1 else argument + jax.tree_util.keystr(path)
        for name, (argument, path) in zip(short, paths, strict=True)
    ]


def constants(function: Callable[..., Any], namespace: dict[str, Any]) -> dict[tuple[str, str], Any]:
    """The floats that `function` can read by name, under their home and that name.

    The home is "globals", "defaults" for its default arguments, or the name of a global dict.
    """
    parameters = list(inspect.signature(function).parameters.values())[2:]
    homes = {"globals": namespace, "defaults": {p.name: p.default for p in parameters}}
    homes |= {name: x for name, x in namespace.items() if type(x) is dict and not name.startswith("__")}
    return {
        (home, name): x
        for home, names in homes.items()
        for name, x in names.items()
        if isinstance(name, str) and isinstance(x, float | np.ndarray | jax.Array)
        if isinstance(x, float) or jnp.issubdtype(x.dtype, jnp.floating)
    }


@contextlib.contextmanager
def replacing(
    function: Callable[..., Any], namespace: dict[str, Any], values: dict[tuple[str, str], Any]
) -> Iterator[Callable[..., Any]]:
    """`function`, for as long as these values stand in for its `constants`."""
    homes: dict[str, Any] = {"globals": namespace, "defaults": {}}
    homes |= {home: namespace[home] for home, _ in values if home not in homes}
    before = {home: dict(names) for home, names in homes.items()}
    for (home, name), value in values.items():
        homes[home][name] = value
    jax.clear_caches()  # A jitted helper would not see the stand-ins, or would keep them.
    try:
        yield partial(function, **homes["defaults"])
    finally:
        jax.clear_caches()
        for home, names in homes.items():
            names.update(before[home])
