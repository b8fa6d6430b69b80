"""`last_value`, `segment_ids` and the helpers around them, on cases small enough to check by eye."""

import functools

import jax
import numpy as np
import pytest

import returnscan
from problems import HELPERS
from returnscan import METHODS, reference, training
from worked_cases import assert_gives, each_case, each_probability, each_refusal


def function(name, way):
    if way == "reference":
        return getattr(reference, name)
    return (
        getattr(training, name)
        if name in HELPERS
        else functools.partial(getattr(returnscan, name), method=way)
    )


@pytest.mark.parametrize("way", ["reference", "auto", *METHODS])
@each_case
def test_result(name, arguments, want, way):
    assert_gives(function(name, way)(**arguments), want)


@pytest.mark.parametrize("way", ["reference", "auto"])
@each_refusal
def test_refusal(name, arguments, named, way):
    with pytest.raises(ValueError, match=named):
        function(name, way)(**arguments)


@pytest.mark.parametrize("way", ["reference", "auto"])
@each_probability
def test_a_probability_is_warned_of(name, arguments, flag, want, way):
    with pytest.warns(UserWarning, match=f"{flag} .*probability.*gamma"):
        assert_gives(function(name, way)(**arguments), want)


@pytest.mark.parametrize(
    "call",
    [
        lambda flags: returnscan.discounted_return([1, 1], gamma=1, truncated=flags),
        lambda flags: jax.jit(lambda r: returnscan.discounted_return(r, gamma=1, terminated=flags))(
            np.ones(2)
        ),
        lambda flags: returnscan.segmented_scan(jax.numpy.add, np.ones(2), flags),
        lambda flags: training.first_episode_return([1, 1], flags, gamma=1),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_warning_names_the_callers_line_and_spares_real_flags(call):
    with pytest.warns(UserWarning, match="holds 0.25") as caught:
        call(jax.numpy.array([0, 0.25], "bfloat16"))
    assert [warning.filename for warning in caught] == [__file__]
    call(np.array([2.0, -0.5]))
