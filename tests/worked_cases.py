"""Small calls with answers worked out on paper, for the JAX functions, the reference and the tensors."""

import numpy as np
import pytest

nan = np.nan
HALVES, ONES = {"gamma": 0.5, "lam": 0.5}, {"gamma": 1.0, "lam": 1.0}
TWO_STEPS = {"rewards": [1.0, 2], "values": [1.0, 2], **HALVES}

# A title, the function, its arguments, and its result or some fields of that.
CASES = [
    (
        "last_value is row T",
        "gae",
        dict(
            rewards=[1.0, 2, 3, 4], values=[1.0, 2, 3, 4], last_value=5.0, terminated=[0, 1, 0, 0], **HALVES
        ),
        {"advantages": [1, 0, 2.625, 2.5]},
    ),
    (
        "a row of last values, time last",
        "gae",
        dict(rewards=np.ones((2, 2)), values=np.zeros((2, 2)), last_value=[4.0, 8], gamma=0.5, lam=1, axis=1),
        {"advantages": [[2.5, 3], [3.5, 5]]},
    ),
    (
        "a masked value is skipped",
        "gae",
        dict(rewards=[0.0, 0, 1], values=[0.5, 9, 0.5], last_value=0.0, mask=[1, 0, 1], **ONES),
        {"advantages": [0.5, 0, 0.5]},
    ),
    (
        "last_value after trailing padding",
        "discounted_return",
        dict(rewards=[1.0, 1, 7], last_value=8.0, mask=[1, 1, 0], gamma=0.5),
        [3.5, 5, 0],
    ),
    (
        "last_value in V-trace",
        "vtrace",
        dict(rewards=[1.0, 1], values=[0.0, 0], last_value=4.0, log_ratios=[0.0, 0], gamma=0.5),
        {"returns": [2.5, 3]},
    ),
    (
        "segments that end on a masked row",
        "discounted_return",
        dict(rewards=[0.0, 1, 0, 0, 5, 0], gamma=1, mask=[1, 1, 0] * 2, segment_ids=[1, 1, 1, 2, 2, 2]),
        [1, 1, 0, 5, 5, 0],
    ),
    (
        "a segment terminates",
        "gae",
        dict(
            rewards=[0.0, 1, 0, 2], values=[0.5, 0.5, 9, 1], last_value=0.0, segment_ids=[7, 7, 3, 3], **ONES
        ),
        {"advantages": [0.5, 0.5, -7, 1]},
    ),
    (
        "unless it is truncated",
        "lambda_return",
        dict(
            rewards=[1.0, 1, 1],
            next_values=[4.0, 8, 2],
            gamma=0.5,
            lam=1,
            segment_ids=[0, 0, 1],
            truncated=[0, 1, 0],
        ),
        [3.5, 5, 2],
    ),
    *(
        (
            f"ids {first} and {second}, mask {mask}",
            "discounted_return",
            dict(rewards=[1.0, 2], gamma=1, segment_ids=[first, second], mask=mask),
            [1, 2],
        )
        for first, second in [(2**24, 2**24 + 1), (1, 2**32 + 1), (2**62, 2**62 + 1), (-(2**63), 0)]
        for mask in (None, [1, 1])
    ),
    (
        "a masked id is skipped",
        "discounted_return",
        dict(rewards=[1.0, 9, 2], gamma=1, mask=[1, 0, 1], segment_ids=[4, 0, 4]),
        [3, 0, 2],
    ),
    (
        "a forward sum restarts",
        "accumulated_return",
        dict(rewards=[1.0, 2, 4, 8], gamma=0.5, segment_ids=[0, 0, 1, 1]),
        [1, 2, 4, 8],
    ),
    (
        "a window ends with its segment",
        "n_step_window",
        dict(rewards=[1.0, 2, 4], n=2, gamma=0.5, segment_ids=[0, 0, 1]),
        {"returns": [2, 2, 4], "discounts": [0, 0, 0.5]},
    ),
    (
        "an empty sequence and spare rows",
        "segment_ids",
        dict(offsets=[0, 2, 2, 5], length=6),
        [0, 0, 2, 2, 2, 3],
    ),
    ("starts move up a row", "ends_from_starts", dict(starts=[1, 0, 1, 0], last_start=1), [0, 1, 0, 1]),
    (
        "a masked score",
        "credit_masked_rows",
        dict(rewards=[0.0, 0, 1], mask=[1, 1, 0]),
        {"rewards": [0, 1, 0], "terminated": [0, 0, 0]},
    ),
    (
        "the opponent ends the game",
        "credit_masked_rows",
        dict(rewards=[1.0, -4, 7, 2, 3], mask=[1, 0, 0, 1, 0], terminated=[0, 1, 0, 0, 1]),
        {"rewards": [-3, 0, 0, 5, 0], "terminated": [1, 0, 0, 1, 0]},
    ),
    (
        "a prompt credits nobody",
        "credit_masked_rows",
        dict(rewards=[1.0, 2, 4, 8], mask=[1, 0, 0, 1], segment_ids=[0, 0, 1, 1]),
        {"rewards": [3, 0, 0, 8]},
    ),
    ("a masked NaN", "whiten", dict(x=[1, nan, 3, 5], mask=[1, 0, 1, 1]), [-1, 0, 0, 1]),
    ("a large mean", "whiten", dict(x=[100_001.0, 100_003, 100_005]), [-1, 0, 1]),
    ("one entry", "whiten", dict(x=[3.0, 4], mask=[1, 0]), [0, 0]),
    ("equal entries", "whiten", dict(x=[0.35] * 7), [0] * 7),
    (
        "unordered ids",
        "group_advantages",
        dict(scores=[1.0, 5, 3, 7, 9], group_ids=[40, -2, 40, -2, 6]),
        [-1, -1, 1, 1, 9],
    ),
    (
        "the mean of the others",
        "group_advantages",
        dict(scores=[1.0, 2, 6], group_ids=[0, 0, 0], baseline="leave_one_out"),
        [-3, -1.5, 4.5],
    ),
    (
        "equal scores",
        "group_advantages",
        dict(scores=[1.0, 3, 5] + [0.35] * 7, group_ids=[0] * 3 + [1] * 7, normalize=True),
        [-1, 0, 1] + [0] * 7,
    ),
    (
        "a NaN keeps to its group",
        "group_advantages",
        dict(scores=[nan, 1, 2, 4, 7], group_ids=[0, 0, 1, 1, 2], normalize=True, eps=0),
        [nan, nan, -(0.5**0.5), 0.5**0.5, 7],
    ),
]

# The function, its arguments, and the argument that its ValueError names.
REFUSALS = [
    ("gae", TWO_STEPS, "last_value"),
    ("gae", TWO_STEPS | {"next_values": [2.0, 3], "last_value": 3.0}, "last_value"),
    ("gae", TWO_STEPS | {"values": [1.0, 2, 3], "last_value": 3.0}, "last_value"),
    ("gae", TWO_STEPS | {"last_value": 3.0, "truncated": [1, 0]}, "next_values"),
    (
        "discounted_return",
        {"rewards": [1.0], "gamma": 1, "last_value": 3.0, "truncated": [1], "mask": [1]},
        "next_values",
    ),
    ("group_advantages", {"scores": [1.0], "group_ids": [0], "baseline": "median"}, "baseline"),
]

# Likewise, with the flag that holds a probability, and the result when it counts as true.
PROBABILITIES = [
    (
        "lambda_return",
        dict(rewards=[1.0, 1], next_values=[0.0, 0], terminated=[0.01, 0.01], **ONES),
        "terminated",
        [1, 1],
    ),
    ("discounted_return", dict(rewards=[1.0, 1], gamma=1, mask=[0.5, 1]), "mask", [2, 1]),
    ("linear_scan", dict(a=1, b=[1.0, 1], resets=[0, 0.9]), "resets", [1, 1]),
    ("ends_from_starts", dict(starts=[0, 0], last_start=0.5), "last_start", [0, 1]),
]

each_case = pytest.mark.parametrize(
    ("name", "arguments", "want"), [pytest.param(*rest, id=title) for title, *rest in CASES]
)
each_refusal = pytest.mark.parametrize(("name", "arguments", "named"), REFUSALS)
each_probability = pytest.mark.parametrize(("name", "arguments", "flag", "want"), PROBABILITIES)


def assert_gives(result, want):
    pairs = (
        [(getattr(result, field), want[field]) for field in want]
        if isinstance(want, dict)
        else [(result, want)]
    )
    for have, right in pairs:
        np.testing.assert_allclose(np.asarray(have, float), np.asarray(right, float), 1e-5, 1e-6, strict=True)
