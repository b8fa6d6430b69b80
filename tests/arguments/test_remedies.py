"""Each test provokes a message, does what it says, and checks the result against an independent answer.

The remedies for meshes are followed in tests/scan/test_sharding.py, and those for a missing kernel in
tests/backend/test_native.py.
"""

import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import returnscan as rs
from problems import assert_close, problem
from returnscan import reference, training
from returnscan.arrays.jax_versions import enable_x64

RNG = np.random.default_rng(0)
HALVES = {"gamma": 0.5, "lam": 1}


def says(pattern):
    return pytest.raises((ValueError, TypeError), match=pattern)


def test_values_alone():
    rewards, values = [1, 2], [9, 9]
    with says(r"with last_value.*T\+1 values.*or values and next_values"):
        rs.gae(rewards, values, **HALVES)
    assert rs.gae(rewards, values, last_value=4, **HALVES).returns.tolist() == [3, 4]
    assert rs.gae(rewards, [*values, 4], **HALVES).returns.tolist() == [3, 4]
    assert rs.gae(rewards, values, next_values=[9, 4], **HALVES).returns.tolist() == [3, 4]


def test_two_sources_of_the_last_value():
    with says("pass only one"):
        rs.gae([1, 2], [9, 9], next_values=[9, 4], last_value=4, **HALVES)
    with says(r"Pass shape \(2,\), since last_value is given"):
        rs.gae([1, 2], [9, 9, 4], last_value=4, **HALVES)
    assert rs.gae([1, 2], [9, 9], last_value=4, **HALVES).returns.tolist() == [3, 4]


def test_a_time_limit_with_no_value_to_bootstrap_from():
    with says("pass T values and next_values.*pass the mask that hides the dummy rows"):
        rs.gae([1, 2], [9, 9], last_value=4, truncated=[1, 0], **HALVES)
    assert rs.gae([1, 2], [9, 9], next_values=[8, 4], truncated=[1, 0], **HALVES).returns.tolist() == [5, 4]
    flags = {"truncated": [1, 0, 0], "mask": training.autoreset_mask([1, 0, 0]).mask}
    assert rs.gae([1, 0, 2], [9, 8, 9], last_value=4, **flags, **HALVES).returns.tolist() == [5, 0, 4]

    with says("Pass next_values in its place"):
        rs.discounted_return([1, 2], last_value=4, truncated=[1, 0], gamma=0.5)
    assert rs.discounted_return([1, 2], next_values=[8, 4], truncated=[1, 0], gamma=0.5).tolist() == [5, 4]


@pytest.mark.parametrize("shape", [(4, 3, 1), (4, 3)])
@pytest.mark.parametrize("values_alone", [False, True])
def test_a_team_reward(shape, values_alone):
    team, values = RNG.normal(size=shape), RNG.normal(size=(4 + values_alone, 3, 2))
    others = HALVES if values_alone else HALVES | {"last_value": 0}
    with says(r"If several agents share rewards, broadcast it from shape \(4, 3, 1\) to \(4, 3, 2\)"):
        rs.gae(team, values, **others)
    got = rs.gae(np.broadcast_to(team.reshape(4, 3, 1), (4, 3, 2)), values, **others).advantages
    for agent in range(2):
        assert_close(
            got[..., agent], reference.gae(team.reshape(4, 3), values[..., agent], **others).advantages
        )


@pytest.mark.parametrize("key", ["values", "terminated", "gamma"])
def test_an_argument_with_time_on_another_axis(key):
    arguments = problem("gae", (5, 3), per_step=True, values_alone=True)
    misplaced = arguments[key].T
    with says(rf"{key} has .* transpose it to shape \({len(arguments[key])}, 3\)"):
        rs.gae(**arguments | {key: misplaced})
    assert_close(rs.gae(**arguments | {key: misplaced.T}), reference.gae(**arguments))


def test_flags_factors_and_rows_of_too_low_a_rank():
    ones = np.ones((2, 2))
    with says(r"terminated .* Pass shape \(2, 2\), where any axis but time may be 1"):
        rs.discounted_return(ones, terminated=[1, 0], gamma=0.5)
    assert rs.discounted_return(ones, terminated=[[1], [0]], gamma=0.5).tolist() == [[1, 1], [1, 1]]
    with says(r"gamma .* a number, or shape \(2, 2\), where any axis may be 1"):
        rs.discounted_return(ones, gamma=[0.5, 1])
    assert rs.discounted_return(ones, gamma=[[0.5, 1]]).tolist() == [[1.5, 2], [1, 1]]
    with says(r"last_value .* one row, of shape \(2,\)"):
        rs.discounted_return(ones, last_value=[[2], [4]], gamma=0.5)
    assert rs.discounted_return(ones, last_value=[2, 4], gamma=0.5).tolist() == [[2, 2.5], [2, 3]]


def test_a_forgotten_axis():
    rewards, values = [[0, 0, 1], [0, 0, 4]], np.zeros((2, 4))
    with says("If time is on axis 1, pass axis=1"):
        rs.gae(rewards, values, **HALVES)
    assert rs.gae(rewards, values, **HALVES, axis=1).returns.tolist() == [[0.25, 0.5, 1], [1, 2, 4]]


def test_padding_after_a_time_limit():
    padded = {"rewards": [1, 1, 0], "values": [0, 0, np.nan], "truncated": [0, 1, 0], "mask": [1, 1, 0]}
    with says("If padding follows a truncated step, pass next_values"):
        rs.gae(**padded, **HALVES)
    assert rs.gae(**padded, next_values=[0, 8, np.nan], **HALVES).returns.tolist() == [3.5, 5, 0]


def test_one_row_of_next_values():
    zeros = np.zeros((3, 2))
    with says("only the value after the last row, pass it as last_value"):
        rs.gae(zeros, zeros, next_values=[8, 8], **HALVES)
    assert rs.gae(zeros, zeros, last_value=[8, 8], **HALVES).returns[:, 0].tolist() == [1, 2, 4]


def test_an_axis_of_actions_or_tokens_is_not_taken_for_a_team():
    with says(r"axis 0\. Pass shape"):
        rs.lambda_return(np.ones((4, 3)), next_values=np.ones((4, 3, 2)), **HALVES)
    with says(r"axis 0\. Pass shape"):
        rs.gae([1, 4], np.zeros((2, 3)), last_value=0, **HALVES)


def test_ids_for_several_rewards_or_responses():
    scores = [[1, 5], [0, 5]]
    with says(r"shape \(2, 2\), with the group of each score. If each response has several rewards, give"):
        training.group_advantages(scores, [0, 0])
    assert training.group_advantages(scores, [[0], [0]]).tolist() == [[0.5, 0], [-0.5, 0]]
    with pytest.warns(UserWarning, match=r"alone in its group.*broadcast group_ids to shape \(2, 2\)"):
        training.group_advantages(scores, [[0], [1]])
    assert training.group_advantages(scores, [[0, 0], [1, 1]]).tolist() == [[-2, 2], [-2.5, 2.5]]


def test_ids_that_are_not_integers():
    with says("if it flags each episode's last row, pass it as terminated, and otherwise cast it"):
        rs.discounted_return([1, 2, 4], segment_ids=[False, True, False], gamma=1)
    assert rs.discounted_return([1, 2, 4], terminated=[False, True, False], gamma=1).tolist() == [3, 2, 4]
    assert rs.discounted_return([1, 2, 4], segment_ids=np.int32([7.0, 7, 8]), gamma=1).tolist() == [3, 2, 4]

    labels = ["b", "a", "b"]
    with says(r"np.unique\(labels, return_inverse=True\)\[1\]"):
        training.group_advantages([1, 5, 3], labels)
    ids = np.unique(labels, return_inverse=True)[1]
    assert training.group_advantages([1, 5, 3], ids).tolist() == [-1, 5, 1]


def test_lengths_in_place_of_offsets():
    with says(r"such as \[0, 3, 8\] for lengths 3 and 5"):
        training.segment_ids([3, 5], 8)
    assert training.segment_ids([0, 3, 8], 8).tolist() == [0] * 3 + [1] * 5


def test_ragged_sequences():
    rewards, values = [[1, 2], [4]], [[9, 9, 4], [9, 8]]
    with says("pad it to one shape and mark the real rows with mask.*goes in last_value"):
        rs.gae(rewards, values, **HALVES, axis=1)
    padded = rs.gae(
        [[1, 2], [4, 0]], [[9, 9], [9, 0]], last_value=[4, 8], mask=[[1, 1], [1, 0]], **HALVES, axis=1
    )
    assert padded.returns.tolist() == [[3, 4], [8, 0]]


def test_a_numpy_masked_array():
    rewards = np.ma.array([1, 9, 4], mask=[0, 1, 0])
    with says(r"pass its data, with mask=~np.ma.getmaskarray\(rewards\)"):
        rs.discounted_return(rewards, gamma=0.5)
    assert rs.discounted_return(rewards.data, mask=~np.ma.getmaskarray(rewards), gamma=0.5).tolist() == [
        3,
        0,
        4,
    ]


def test_a_probability_as_a_flag():
    rewards, p = [1, 8], np.array([0.25, 0])
    with pytest.warns(UserWarning, match=r"leave that flag out and pass gamma \* \(1 - p\) as gamma"):
        rs.discounted_return(rewards, terminated=p, gamma=0.5)
    ended, went_on = 1, 1 + 0.5 * 8
    assert rs.discounted_return(rewards, gamma=0.5 * (1 - p))[0] == 0.25 * ended + 0.75 * went_on


def test_an_end_that_a_mask_hides():
    rewards, mask, ends = [1, 0, 8], [1, 0, 1], [0, 1, 0]
    with pytest.warns(UserWarning, match="credit_masked_rows first, and pass on all its results"):
        rs.discounted_return(rewards, terminated=ends, mask=mask, gamma=0.5)
    moved = training.credit_masked_rows(rewards, mask, terminated=ends)
    assert rs.discounted_return(**moved._asdict(), mask=mask, gamma=0.5).tolist() == [1, 0, 8]

    steps = {"rewards": rewards, "next_values": [9, 4, 0], "truncated": ends}
    with pytest.warns(UserWarning, match="merge_masked_rows first, and pass on all its results"):
        rs.discounted_return(**steps, mask=mask, gamma=0.5)
    moved = training.merge_masked_rows(**steps, mask=mask)
    assert rs.discounted_return(**moved._asdict(), mask=mask, gamma=0.5).tolist() == [3, 0, 8]


def test_settings_that_are_traced_or_out_of_range():
    def window(n):
        return rs.n_step_window([1, 2, 4], n=n, gamma=1).returns

    with says("mark it static under jax.jit"):
        jax.jit(window)(2)
    assert jax.jit(window, static_argnums=0)(2).tolist() == [3, 6, 4]
    with says("use -1 to 0"):
        rs.discounted_return([1, 2], gamma=1, axis=1)
    assert rs.discounted_return([1, 2], gamma=1, axis=-1).tolist() == [3, 2]
    with says("pass an array with a time axis"):
        rs.discounted_return(1, gamma=1)
    assert rs.discounted_return([1], gamma=1).tolist() == [1]


def test_a_window_too_long_for_float32():
    n = 2**24 + 1
    with says("use a smaller n, or float64"):
        jax.eval_shape(lambda: rs.n_step_window(jnp.ones(n), n=n, gamma=1))
    with enable_x64():
        assert jax.jit(lambda: rs.n_step_window(jnp.ones(n, "float64"), n=n, gamma=1).steps[0])() == n


def test_a_loop_that_is_not_affine():
    rows = jnp.array([1.0, 3, 2])
    with says("use segmented_scan"):
        rs.affine_scan(lambda y, x: (jnp.maximum(y, x),) * 2, 0.0, rows)
    assert rs.segmented_scan(jnp.maximum, rows, [0, 0, 0]).tolist() == [1, 3, 3]
    with says("without one, pass length"):
        rs.affine_scan(lambda y, _: (2 * y, y), 1.0)
    assert rs.affine_scan(lambda y, _: (2 * y, y), 1.0, length=3)[1].tolist() == [1, 2, 4]


def test_resets_for_elements_that_are_vectors():
    ones = np.ones((3, 2))
    with says("Pass the elements' leading axes"):
        rs.segmented_scan(jnp.add, ones, [[0, 0, 1]])
    assert rs.segmented_scan(jnp.add, ones, [0, 0, 1]).tolist() == [[1, 1], [2, 2], [1, 1]]


def test_a_support_for_each_sample():
    supports = np.array([[0.0, 1], [0, 4]])
    with says("Use jax.vmap for a different support per sample"):
        rs.categorical_projection([1.0], [1.0], supports)
    got = jax.vmap(lambda support: rs.categorical_projection([1.0], [1.0], support))(supports)
    assert got.tolist() == [[0, 1], [0.75, 0.25]]


def test_distributions_for_every_action():
    logits, next_probs = np.zeros((1, 2)), np.array([[[1.0, 0], [0, 1]]])
    with says("Select each sample's action in both first"):
        rs.categorical_td_loss(logits, next_probs, 0, 1, support=[0, 1])
    with says("one value per sample"):
        rs.categorical_td_loss(logits, next_probs[:, 1], [[0, 0]], 1, support=[0, 1])
    assert rs.categorical_td_loss(logits, next_probs[:, 1], [0], 1, support=[0, 1]).loss == pytest.approx(
        np.log(2)
    )


def test_tensors_that_cannot_be_read():
    torch, rt = map(importlib.import_module, ("torch", "returnscan.torch"))
    rewards = torch.tensor([1.0, 0, 4], requires_grad=True)
    with says("for tensors use returnscan.torch"):
        rs.discounted_return(rewards, gamma=0.5)
    assert rt.discounted_return(rewards, gamma=0.5).tolist() == [2, 2, 4]

    sparse = rewards.detach().to_sparse()
    with says(r"pass its to_dense\(\)"):
        rt.discounted_return(sparse, gamma=0.5)
    assert rt.discounted_return(sparse.to_dense(), gamma=0.5).tolist() == [2, 2, 4]

    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(1)], layout=torch.jagged)
    with says("pad it to one shape and mark the real rows with mask"):
        rt.discounted_return(nested, gamma=0.5, axis=1)
    got = rt.discounted_return(nested.to_padded_tensor(9), mask=[[1, 1], [1, 0]], gamma=0.5, axis=1)
    assert got.tolist() == [[1.5, 1], [1, 0]]
