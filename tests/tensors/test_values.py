"""`returnscan.torch` gives what the float64 loops give, and so do its derivatives."""

import functools
import inspect

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import returnscan
import returnscan.torch as rt
from bad_input import BAD_INPUT
from problems import (
    ESTIMATORS,
    HELPERS,
    SHORT_LAST_CHUNK,
    assert_close,
    assert_n_steps_of_ones,
    floats,
    helper_problem,
    problem,
)
from returnscan import METHODS, reference, training
from tensor_problems import SCANS, arguments_for
from worked_cases import assert_gives, each_case, each_probability, each_refusal


def tensors(arguments, **options):
    """The arguments with every plain array or list of numbers as a tensor."""

    def convert(x):
        is_plain = type(x) is np.ndarray or (
            isinstance(x, list) and np.asarray(x, object).ndim == np.ndim(x[0]) + 1
        )
        return torch.tensor(x, **options) if is_plain else x

    return {key: convert(x) for key, x in arguments.items()}


def check(name, arguments, **extra):
    with np.errstate(all="ignore"):
        want = getattr(reference, name)(**arguments)
    got = getattr(rt, name)(**tensors(arguments), **extra)
    assert all(isinstance(x, torch.Tensor) for x in jax.tree.leaves(got))
    assert_close(got, want)


@pytest.mark.parametrize("shape", SHORT_LAST_CHUNK)
def test_n_steps_where_the_last_chunk_is_shorter_than_a_vector(shape):
    ones = torch.ones(shape)
    returns = rt.n_step_return(ones, next_values=8 * ones, n=3, gamma=0.5)
    assert_n_steps_of_ones(returns, rt.n_step_window(ones, n=3, gamma=0.5))


@pytest.mark.parametrize("name", rt.__all__)
def test_the_same_signature_and_help(name):
    ours, theirs = getattr(rt, name), getattr(training if name in training.__all__ else returnscan, name)
    assert (inspect.signature(ours), ours.__doc__) == (inspect.signature(theirs), theirs.__doc__)


@pytest.mark.parametrize("name", SCANS)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_random_problems_with_nans(name, data):
    shape = tuple(data.draw(st.lists(st.sampled_from([1, 2, 5, 19, 0]), min_size=1, max_size=3)))
    options = {
        option: data.draw(st.booleans()) for option in ("masked", "per_step", "values_alone", "packed")
    }
    axis, seed = data.draw(st.integers(-len(shape), len(shape) - 1)), data.draw(st.integers(0, 99))
    arguments = problem(name, shape, axis=axis, seed=seed, **options)
    rng, share = np.random.default_rng(seed), data.draw(st.sampled_from([0, 0.02]))
    for key, x in floats(arguments).items():
        if np.size(x) > 1:
            arguments[key] = np.where(rng.random(x.shape) < share, np.float32("nan"), x)
    check(name, arguments, method=data.draw(st.sampled_from(["auto", "serial", "associative"])))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "extra"),
    [
        *((name, {}) for name in SCANS),
        ("gae", {"horizon": 7}),
        ("lambda_return", {"rolling": False}),
        ("n_step_return", {"n": 100}),
        ("n_step_window", {"n": 1}),
        ("eligibility_trace", {"initial": np.arange(3.0)}),
        ("linear_scan", {"initial": 2.0, "reverse": True}),
    ],
)
def test_every_method(name, extra, method):
    length = 12 if "rolling" in extra else 131
    check(
        name,
        problem(name, (length, 3), ends=0.03, masked=True, per_step=True, packed=True) | extra,
        method=method,
    )


@pytest.mark.parametrize("name", HELPERS)
@pytest.mark.parametrize("shape", [(17,), (3, 12), (1,), (2, 0)])
def test_helpers(name, shape):
    for seed in range(8):
        check(name, helper_problem(name, shape, axis=-1, seed=seed))


@each_case
def test_worked_case(name, arguments, want):
    assert_gives(getattr(rt, name)(**tensors(arguments)), want)
    assert_gives(getattr(rt, name)(**arguments), want)


@each_refusal
def test_refusal(name, arguments, named):
    with pytest.raises(ValueError, match=named):
        getattr(rt, name)(**tensors(arguments))


@each_probability
def test_a_probability_is_warned_of(name, arguments, flag, want):
    with pytest.warns(UserWarning, match=f"{flag} .*probability.*gamma") as caught:
        assert_gives(getattr(rt, name)(**tensors(arguments)), want)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(("change", "error", "message"), [x for x in BAD_INPUT if "shard_map" not in x[2]])
def test_the_same_errors(change, error, message):
    change = {key: torch.tensor(x) if type(x) is np.ndarray else x for key, x in change.items()}
    with pytest.raises(error, match=message.replace("float32", "torch.float32")):
        rt.gae(**tensors(problem("gae", (4, 4))) | change)


def differentiable(arguments):
    return {
        key: torch.tensor(x, dtype=torch.float64, requires_grad=True) for key, x in floats(arguments).items()
    }


@pytest.mark.parametrize(
    ("name", "method", "options", "extra"),
    [
        *((name, "auto", {}, {}) for name in SCANS),
        *((name, "auto", {"masked": True, "per_step": True, "packed": True}, {}) for name in SCANS),
        *((name, method, {"per_step": True}, {}) for name in ("gae", "n_step_window") for method in METHODS),
        ("lambda_return", "auto", {"per_step": True, "masked": True}, {"rolling": False}),
        ("linear_scan", "auto", {}, {"initial": np.array([0.5, -1]), "reverse": True}),
        *((name, None, {}, {}) for name in ("whiten", "group_advantages", "credit_masked_rows")),
        ("merge_masked_rows", None, {}, {}),
    ],
)
def test_gradient_of_every_float_input_against_finite_differences(name, method, options, extra):
    arguments = (
        helper_problem(name, (9, 2), seed=3) if method is None else problem(name, (9, 2), **options) | extra
    )
    inputs, rng = differentiable(arguments), np.random.default_rng(0)
    weights = rng.standard_normal((9, 2))

    def total(results, weights):
        return sum((x * x * weights).sum() for x in jax.tree.leaves(results)[:2])

    settings = {} if method is None else {"method": method}
    total(getattr(rt, name)(**tensors(arguments) | inputs, **settings), torch.tensor(weights)).backward()
    for key, x in inputs.items():
        direction = rng.standard_normal(x.shape)
        low, high = (
            total(
                getattr(reference, name)(**arguments | {key: x.detach().numpy() + size * direction}), weights
            )
            for size in (-1e-6, 1e-6)
        )
        assert (x.grad.numpy() * direction).sum() == pytest.approx((high - low) / 2e-6, rel=1e-5, abs=1e-6), (
            key
        )


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_nan_reaches_no_gradient_in_another_sequence(name):
    clean = problem(name, (15, 1), ends=0, masked=True, per_step=True) | {
        "segment_ids": np.arange(15)[:, None] // 5
    }
    own = (clean["segment_ids"] == 1) & clean["mask"]
    spoilt = clean | {key: np.where(own, x, np.nan) for key, x in floats(clean).items() if np.ndim(x)}

    def gradients(arguments):
        inputs = differentiable(arguments)
        sum(
            (x * x).sum() for x in jax.tree.leaves(getattr(rt, name)(**tensors(arguments) | inputs))
        ).backward()
        return [x.grad[own] for x in inputs.values() if x.ndim]

    assert_close(gradients(spoilt), gradients(clean))


def test_ratios_on_their_clip_have_the_gradient_that_jax_gives():
    arguments = problem("vtrace", (6,)) | dict.fromkeys(("rho_clip", "c_clip", "pg_clip"), 1.0)
    want = jax.grad(lambda x: returnscan.vtrace(**arguments | {"log_ratios": x}).advantages.sum())(
        np.zeros(6)
    )
    log_ratios = torch.zeros(6, requires_grad=True)
    rt.vtrace(**tensors(arguments) | {"log_ratios": log_ratios}).advantages.sum().backward()
    assert_close(log_ratios.grad, want)


def test_one_tensor_in_two_places_and_a_second_derivative():
    def function(x, gamma):
        return rt.lambda_return(x, next_values=x, gamma=gamma, lam=gamma)

    inputs = tuple(differentiable({"x": np.array([1.0, -2, 3]), "gamma": 0.5}).values())
    assert torch.autograd.gradcheck(function, inputs) and torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("name", ["categorical_projection", "categorical_td_loss"])
@pytest.mark.parametrize("shape", [(1,), (9, 2), (2, 0)])
@pytest.mark.parametrize("atoms", [1, 2, 11])
def test_distributional(name, shape, atoms):
    arguments = {key: x.numpy() for key, x in arguments_for(name, shape, atoms=atoms).items()}
    check(name, arguments)
    if name == "categorical_projection":
        check(name, arguments | {"atoms": np.append(arguments["support"][1:], np.float32("inf"))})
    else:
        unread = np.where(arguments["discounts"][..., None] == 0, np.float32("nan"), arguments["next_probs"])
        check(name, arguments | {"next_probs": unread, "weights": None})


def test_the_loss_has_the_gradient_of_a_cross_entropy_and_none_in_its_target():
    arguments = {key: x.requires_grad_() for key, x in arguments_for("categorical_td_loss", (6,)).items()}
    known = {key: x.detach().numpy() for key, x in arguments.items()}
    rt.categorical_td_loss(**arguments).loss.backward()
    atoms = known["returns"][:, None] + known["discounts"][:, None] * known["support"]
    target = reference.categorical_projection(atoms, known["next_probs"], known["support"])
    want = (arguments["logits"].detach().softmax(-1).numpy() - target) * known["weights"][:, None] / 6
    assert_close(arguments["logits"].grad, want)
    assert {key for key, x in arguments.items() if x.grad is not None} == {"logits", "weights"}


def test_distributional_errors():
    with pytest.raises(ValueError, match=r"support\[1\] is 0.0, after 1.0"):
        rt.categorical_projection(torch.ones(2), [0.5, 0.5], torch.tensor([1.0, 0]))
    with pytest.raises(ValueError, match=r"returns has shape \(3, 1\); it needs .* shape \(3,\)"):
        rt.categorical_td_loss(torch.ones(3, 2), torch.ones(3, 2), torch.ones(3, 1), 0.9, support=[0, 1])
    with pytest.raises(TypeError, match="support"):
        rt.categorical_td_loss(torch.ones(3, 2), torch.ones(3, 2), 1, 0.9)


def test_autoreset_mask():
    done = torch.tensor([[0, 1, 0], [0, 0, 1]])
    mask, last_done = rt.autoreset_mask(done, torch.tensor([True, False]), axis=1)
    assert (mask.tolist(), last_done.tolist()) == ([[False, True, False], [True] * 3], [False, True])
    assert rt.autoreset_mask(done[:, :0], last_done, axis=1).last_done.tolist() == [False, True]


@pytest.mark.parametrize("call", [{"time_axis_name": "t"}, {"axis_name": "t"}])
def test_a_mesh_axis_is_refused_with_pytorch_s_remedy(call):
    function = rt.whiten if "axis_name" in call else functools.partial(rt.discounted_return, gamma=0.5)
    with pytest.raises(ValueError, match=r"torch\.distributed\.all_gather") as raised:
        function(torch.ones(3), **call)
    assert "shard_map" not in str(raised.value)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 64, 65])
@pytest.mark.parametrize("reverse", [False, True])
def test_tensor_operations_on_both_sides_of_a_round(length, reverse):
    """Whole numbers add exactly, and a shift that wrapped around would bring the NaN to another row."""
    b = np.arange(3.0 * length).reshape(length, 3)
    b[0 if reverse else -1, 1] = np.nan
    resets = np.arange(length)[:, None] == [-1, -1, length // 2]
    check("linear_scan", {"a": -1.0, "b": b, "resets": resets, "reverse": reverse}, method="associative")
