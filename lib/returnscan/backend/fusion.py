"""Running an estimator's formula, or in its place the form of the kernel that gives the same in one pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from jax import Array

from returnscan.backend import primitive
from returnscan.backend.computation import Estimator
from returnscan.backend.gae_gradient import Gae
from returnscan.scan.linear import PORTABLE

Formula: TypeAlias = Callable[..., Sequence[Array]]

# For each formula in estimators/: its form in native/names.h, the number of its results, and the class that
# gives its derivatives.
FORMS: dict[str, tuple[str, int, type[Estimator]]] = {
    "_gae": ("advantage", 2, Gae),
    "_vtrace": ("vtrace", 2, Estimator),
    "discounted_sum": ("discounted", 1, Estimator),
    "_lambda_return": ("lambda", 1, Estimator),
    "_n_step_return": ("lambda", 1, Estimator),
    "_accumulated_return": ("accumulated", 1, Estimator),
    "_eligibility_trace": ("eligibility", 1, Estimator),
    "_off_policy_return": ("off_policy", 1, Estimator),
    "_retrace": ("off_policy", 1, Estimator),
}


def compute(formula: Formula, episodes: Any, **given: Any) -> Sequence[Array]:
    """The results of `formula(episodes, **given)`, by the method that the `Episodes` name.

    Arrays that are None are left out. The others are named as in native/names.h, and the first has the shape
    of the results. The kernel reads them in the caller's own types, and the formula gets them converted to
    the type of the results. `window` is the one argument that is not an array, but a number of rows.
    """
    computation = computation_of(formula, episodes.__class__)
    options = {"window": given.pop("window")} if "window" in given else {}
    arrays = {name: x for name, x in given.items() if x is not None}
    if episodes.method in PORTABLE or episodes.time_axis_name is not None:
        return computation.by_formula(episodes, arrays, **options)
    operands = arrays | episodes.boundaries
    return primitive.run(computation, operands, axis=episodes.axis, method=episodes.method, **options)


@functools.cache
def computation_of(formula: Formula, episodes_class: type) -> Estimator:
    """One object for each formula, since JAX compiles again for every new one."""
    form, outputs, kind = FORMS[formula.__name__]
    return kind(formula, episodes_class, form, outputs)
