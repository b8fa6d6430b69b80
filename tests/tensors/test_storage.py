"""Types, strides and devices of tensors, and who owns their memory."""

import pickle

import jax
import numpy as np
import pytest
import torch

import returnscan
import returnscan.torch as rt
from problems import ESTIMATORS, assert_close, problem
from returnscan import METHODS, reference
from returnscan.backend import cpu, kernel_call
from tensor_problems import SCANS, arguments_for


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (torch.float64,) * 2,
        *((x, torch.float32) for x in (torch.bfloat16, torch.float16, torch.int8, torch.bool)),
    ],
)
def test_types(dtype, result):
    got = rt.discounted_return(torch.ones(2000, dtype=dtype), gamma=0.999)
    assert got.dtype == result
    assert got[0].item() == pytest.approx(
        (1 - 0.999**2000) / 0.001, rel=1e-12 if result == torch.float64 else 1e-4
    )


def test_a_narrow_input_gets_a_gradient_of_its_own_type():
    rewards = torch.ones(3, dtype=torch.bfloat16, requires_grad=True)
    with torch.autocast("cpu"):
        rt.discounted_return(rewards, gamma=torch.tensor(0.5, dtype=torch.float64))[0].backward()
    assert rewards.grad.dtype == torch.bfloat16 and rewards.grad.tolist() == [1, 0.5, 0.25]


def test_any_strides_and_numpy_arrays_beside_tensors():
    base = torch.randn(12, 10, generator=torch.Generator().manual_seed(0))
    views = {"rewards": base.T[::2, 1:7], "values": base[3, 2:8].expand(5, 6), "mask": (base > -1)[2:7, 4:]}
    others = {"last_value": np.arange(5.0)[::-1], "gamma": 0.9, "lam": 0.8, "axis": 1}
    want = reference.gae(**{key: x.clone().numpy() for key, x in views.items()}, **others)
    assert_close(rt.gae(**views, **others), want)


def test_a_list_of_steps_keeps_its_gradient():
    x = torch.tensor(1.0, requires_grad=True)
    rt.discounted_return([x, 2 * x], gamma=0.5)[0].backward()
    assert x.grad == 2
    assert rt.discounted_return([[x, 0], [0.1, x.double()]], gamma=1)[0].tolist() == [1.1, 1]


@pytest.mark.parametrize(
    ("rewards", "error", "message"),
    [
        ([torch.ones(2), torch.ones(3)], ValueError, "rewards is ragged"),
        (torch.ones(2).to_sparse(), TypeError, "rewards is a sparse"),
    ],
)
def test_what_is_no_dense_tensor(rewards, error, message):
    with pytest.raises(error, match=message):
        rt.discounted_return(rewards, gamma=0.5)


@pytest.mark.parametrize("name", rt.__all__)
@pytest.mark.parametrize("shape", [(1, 1), (5, 3)])
@pytest.mark.parametrize("method", ["auto", "serial", "associative"])
def test_results_are_new_and_writable(name, shape, method):
    arguments = arguments_for(name, shape) | ({"method": method} if name in SCANS else {})
    arguments |= {"n": 1} if "n" in arguments else {}
    inputs = [
        x.requires_grad_(x.is_floating_point()) for x in arguments.values() if isinstance(x, torch.Tensor)
    ]
    before = [x.detach().clone() for x in inputs]
    results = jax.tree.leaves(getattr(rt, name)(**arguments))
    for written in results:
        for result in results:
            result.view(-1).fill_(0)
        written.view(-1).fill_(1)
        assert [result.unique().tolist() for result in results] == [[x is written] for x in results]
    assert len(set(map(id, results))) == len(results)
    assert_close([x.detach() for x in inputs], before, 0)


def test_the_default_device_and_type_are_not_used():
    arguments = arguments_for("vtrace", (5, 2), masked=True, packed=True)
    want = rt.vtrace(**arguments)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.inference_mode():
            got = rt.vtrace(**arguments)
    finally:
        torch.set_default_dtype(torch.float32)
    assert got.returns.dtype == torch.float32 and torch.equal(got.returns, want.returns)


def test_forward_derivatives_are_refused_rather_than_dropped():
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        rt.discounted_return(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)), gamma=0.5)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_without_the_kernel_only_native_fails(name, monkeypatch):
    monkeypatch.setattr(cpu, "load", lambda: kernel_call.Status(False, "it was not built"))
    arguments = problem(name, (9, 2), masked=True, packed=True)
    assert_close(getattr(rt, name)(**arguments), getattr(reference, name)(**arguments))
    with pytest.raises(ValueError, match="it was not built"):
        getattr(rt, name)(**arguments, method=METHODS[-1])


def test_the_jax_functions_still_give_jax_arrays_for_tensors():
    assert isinstance(returnscan.discounted_return(torch.ones(3), gamma=0.5), jax.Array)
    with pytest.raises(TypeError, match=r"rewards cannot be read.*returnscan\.torch"):
        returnscan.discounted_return(torch.ones(3, requires_grad=True), gamma=0.5)


def test_functions_and_results_can_be_pickled():
    function = pickle.loads(pickle.dumps(rt.gae))
    assert function is rt.gae
    assert pickle.loads(pickle.dumps(function([1.0], [0.0, 2], gamma=1, lam=1))).returns.tolist() == [3]


def test_buffers_may_be_refilled_before_backward_or_come_from_inference_mode():
    with torch.inference_mode():
        rewards = torch.ones(2)
    gamma, values = torch.full((2,), 0.5), torch.zeros(3, requires_grad=True)
    total = rt.gae(rewards, values, gamma=gamma, lam=1).returns[0]
    gamma.zero_()
    total.backward()
    assert values.grad.tolist() == [0, 0, 0.25]


@pytest.mark.parametrize("name", ["n_step_return", "group_advantages"])
def test_a_mask_from_inference_mode(name):
    with torch.inference_mode():
        mask = torch.tensor([True, False, True])
    x = torch.ones(3, requires_grad=True)
    others = (
        {"group_ids": [0, 0, 0]}
        if name == "group_advantages"
        else {"next_values": [0] * 3, "n": 2, "gamma": 1}
    )
    getattr(rt, name)(x, mask=mask, **others)[0].backward()
    assert x.grad.tolist() == ([0.5, 0, -0.5] if name == "group_advantages" else [1, 0, 1])


def test_an_unused_output_adds_no_nan():
    values = torch.zeros(2, requires_grad=True)
    rt.vtrace([1], values, log_ratios=[100], gamma=0.5, pg_clip=np.inf).returns.sum().backward()
    assert values.grad.tolist() == [0, 0.5]


def test_a_numpy_array_sets_the_precision_and_a_list_does_not():
    assert [rt.whiten(x).dtype for x in (np.ones(2), [1.0, 2.0])] == [torch.float64, torch.float32]


def test_a_tensor_whose_storage_was_freed():
    rewards = torch.ones(2)
    rewards.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="no memory of its own"):
        rt.discounted_return(rewards, gamma=0.5)


def test_a_tensor_that_was_checked_can_still_be_resized():
    mask = torch.ones(2)
    rt.discounted_return(torch.ones(2), gamma=mask, mask=mask, terminated=mask)
    assert mask.resize_(1000).shape == (1000,)


def test_a_gradient_under_hooks_on_saved_tensors():
    rewards = torch.ones(3, requires_grad=True)
    with torch.autograd.graph.save_on_cpu():
        rt.discounted_return(rewards, gamma=0.5)[0].backward()
    assert rewards.grad.tolist() == [1, 0.5, 0.25]
