"""Writing a new estimator, and what `help` says of the existing ones."""

import inspect

import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array

import returnscan
from problems import ESTIMATORS, HELPERS, assert_close, problem
from returnscan import reference, training
from returnscan.arguments import docstrings
from returnscan.arguments.convention import checked, checked_keeping_types
from returnscan.arguments.roles import Axis, Factor, Mask, Rewards, SegmentIds, Terminated, Truncated
from returnscan.estimators.episodes import Episodes


@checked
def smoothed(payoffs: Rewards, *, alpha: Factor, done: Terminated | None = None, axis: Axis = 0) -> Array:
    """A moving average.

    Args:
        alpha: the weight of a row.
    """
    return Episodes(payoffs, axis, "auto", terminated=done).scan_back(a=1 - alpha, b=alpha * payoffs)


def test_a_role_follows_the_annotation_and_not_the_name():
    assert smoothed([4, 8, 16], alpha=0.5, done=[0, 1, 0]).tolist() == [4, 4, 8]
    assert docstrings.described(smoothed.__doc__)["done"].startswith("true if step t led")
    assert docstrings.completed("Title.", {"x": "a row."}) == "Title.\n\nArgs:\n    x: a row."
    assert smoothed(np.ones((0, 2)), alpha=0.5).shape == (0, 2)
    with pytest.raises(
        ValueError, match=r"alpha has shape \(2,\), which does not fit payoffs .* a number, or shape \(3,\)"
    ):
        smoothed([4, 8, 16], alpha=[0.5, 0.5])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("decorate", [checked, checked_keeping_types])
def test_a_new_estimator_respects_ids_and_flags_of_any_type(masked, decorate):
    @decorate
    def unfused(
        rewards: Rewards,
        *,
        terminated: Terminated | None = None,
        truncated: Truncated | None = None,
        segment_ids: SegmentIds | None = None,
        mask: Mask | None = None,
        axis: Axis = 0,
    ) -> Array:
        episodes = Episodes.as_given(rewards, terminated, truncated, segment_ids, mask, axis, "auto")
        return episodes.scan_back(a=0.5, b=episodes.clear_masked(rewards))

    arguments = problem("accumulated_return", (12, 5), masked=masked, packed=True)
    del arguments["gamma"]
    arguments["terminated"] = jnp.asarray(2.0 * arguments["terminated"])
    assert_close(unfused(**arguments), reference.discounted_return(**arguments, gamma=0.5))


def test_an_argument_without_a_role_is_refused_at_once():
    def unfinished(rewards: Rewards, alpha: float) -> Array: ...

    def shapeless(alpha: Factor) -> Array: ...

    def unnamed(rewards: Rewards) -> tuple[Array, Array]: ...

    with pytest.raises(TypeError, match="unnamed must be annotated to return"):
        checked(unnamed)
    with pytest.raises(TypeError, match="unfinished gives no role to alpha"):
        checked(unfinished)
    with pytest.raises(TypeError, match="shapeless needs an argument that sets the shape"):
        checked(shapeless)


@pytest.mark.parametrize(
    "name", [*ESTIMATORS, *HELPERS, "linear_scan", "segmented_scan", "affine_scan", "categorical_td_loss"]
)
def test_help_describes_every_argument_in_order(name):
    function = getattr(training if name in HELPERS else returnscan, name)
    described = docstrings.described(function.__doc__)
    assert list(described) == list(inspect.signature(function).parameters)
    assert all(described.values()) and "Returns:" in function.__doc__
    assert name in HELPERS or "References:" in function.__doc__
