"""The warning for an end flag on a masked row."""

import importlib
import itertools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import returnscan
from problems import ESTIMATORS, problem
from returnscan import training
from returnscan.arguments.hidden_ends import warn_of_hidden_ends

DEAD_AGENT = {"terminated": [0, 0, 0, 1, 0, 0], "mask": [1, 1, 0, 0, 1, 1]}
REWARDS = [0.0, 0, 0, 0, 8, 0]


def messages(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args, **kwargs)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("library", ["returnscan", "returnscan.torch"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_warns_at_the_callers_line(name, library):
    function = getattr(importlib.import_module(library), name)
    with pytest.warns(UserWarning, match=r"set at index \[3\], but that row is masked") as caught:
        function(**problem(name, (6,), ends=0) | DEAD_AGENT)
    assert [warning.filename for warning in caught] == [__file__]


def test_the_flag_is_still_ignored():
    with pytest.warns(UserWarning, match="masked"):
        assert returnscan.discounted_return(REWARDS, gamma=0.5, **DEAD_AGENT).tolist() == [2, 4, 0, 0, 8, 0]


def test_flags_are_read_whatever_holds_them():
    torch = importlib.import_module("torch")
    rt = importlib.import_module("returnscan.torch")
    for library, convert in [(returnscan, jnp.bfloat16), (returnscan, np.uint8), (rt, torch.tensor)]:
        flags = {key: convert(x) for key, x in DEAD_AGENT.items()}
        assert len(messages(library.discounted_return, REWARDS, gamma=0.5, **flags)) == 1
    elsewhere = {key: torch.tensor(x, device="meta") for key, x in DEAD_AGENT.items()}
    assert not messages(warn_of_hidden_ends, elsewhere, {})


def test_an_end_between_an_unmasked_row_and_a_value_from_outside():
    trailing = {"terminated": [0, 0, 1], "mask": [1, 1, 0], "gamma": 0.5, "lam": 1}
    leading = trailing | {"terminated": [1, 0, 0], "mask": [0, 1, 1]}
    zeros = np.zeros(3)
    assert "index [2]" in messages(returnscan.gae, zeros, zeros, last_value=8, **trailing)[0]
    assert "index [2]" in messages(returnscan.gae, zeros, np.ones(4), **trailing)[0]
    assert "index [0]" in messages(returnscan.eligibility_trace, zeros, initial=8, **leading)[0]
    assert not messages(returnscan.gae, zeros, zeros, last_value=0, **trailing)
    assert not messages(returnscan.gae, zeros, zeros, last_value=8, **trailing | {"terminated": [0, 1, 1]})
    assert not messages(returnscan.eligibility_trace, zeros, initial=0, **leading)


def test_what_is_traced_is_not_judged():
    def returns(ids):
        return returnscan.discounted_return(REWARDS, gamma=0.5, **DEAD_AGENT, segment_ids=ids)

    assert not messages(jax.jit(returns), np.arange(6) // 4)


def test_the_helpers_that_move_such_flags_do_not_warn():
    assert not messages(training.credit_masked_rows, REWARDS, **DEAD_AGENT)
    assert not messages(training.merge_masked_rows, REWARDS, next_values=REWARDS, **DEAD_AGENT)


def joins_episodes(ends, mask, ids):
    """Whether only a masked end lies between two unmasked rows of a column."""
    rows = np.flatnonzero(mask)
    return any(
        ends[t + 1 : later].any() and not ends[t] and ids[t] == ids[later]
        for t, later in itertools.pairwise(rows)
    )


def test_it_warns_exactly_when_episodes_are_joined():
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(3000):
        shape = tuple(rng.integers(0, 7, rng.integers(1, 4)))
        axis = int(rng.integers(-len(shape), len(shape)))

        def draw(chance, shape=shape, axis=axis):
            kept = [n if i == axis % len(shape) or rng.random() < 0.7 else 1 for i, n in enumerate(shape)]
            return rng.random(kept) < chance

        arrays = {"mask": draw(0.6), "terminated": draw(0.2), "truncated": draw(0.1)}
        arrays["segment_ids"] = draw(rng.choice([0, 0.3])).cumsum(axis)
        whole = np.broadcast_arrays(
            arrays["terminated"] | arrays["truncated"], arrays["mask"], arrays["segment_ids"]
        )
        ends, mask, ids = (np.moveaxis(x, axis, -1) for x in whole)
        want = any(joins_episodes(ends[i], mask[i], ids[i]) for i in np.ndindex(ends.shape[:-1]))
        assert len(messages(warn_of_hidden_ends, arrays, {"axis": axis})) == want
        outcomes.append(want)
    assert 300 < sum(outcomes) < 2700
