"""Tensors on the device under test. Under `make test-cuda`, CPU tensors reach the emulated CUDA kernel."""

import contextlib
import ctypes

import jax
import numpy as np
import pytest
import torch

import returnscan.torch as rt
from problems import assert_close, problem
from returnscan import reference
from returnscan.backend import cuda, kernel_call, tensor_kernels
from tensor_problems import SCANS

pytestmark = pytest.mark.telling

STREAM = 0x1234_5678_9ABC  # wider than a C int


@pytest.fixture
def device(request, monkeypatch):
    if request.config.getoption("--emulate-cuda"):
        monkeypatch.setitem(tensor_kernels.KERNELS, "cpu", cuda)
        monkeypatch.setattr(tensor_kernels, "current_stream", lambda _: contextlib.nullcontext(STREAM))
    if request.config.getoption("--device") != "gpu":
        return "cpu"
    return "cuda" if torch.cuda.is_available() else pytest.skip("this build of PyTorch finds no GPU")


@pytest.fixture
def emulation(request, device):
    return (
        cuda.library()
        if request.config.getoption("--emulate-cuda")
        else pytest.skip("needs `make test-cuda`")
    )


def on(device, arguments):
    return {
        key: torch.tensor(x, device=device) if isinstance(x, np.ndarray) else x
        for key, x in arguments.items()
    }


def check(name, arguments, device, method):
    got = getattr(rt, name)(**on(device, arguments), method=method)
    assert {x.device.type for x in jax.tree.leaves(got)} == {device}
    assert_close(jax.tree.map(torch.Tensor.cpu, got), getattr(reference, name)(**arguments))


@pytest.mark.parametrize("method", ["auto", "native"])
@pytest.mark.parametrize("name", SCANS)
def test_everything_at_once(name, method, device):
    check(name, problem(name, (3, 70), axis=1, masked=True, per_step=True, packed=True), device, method)


@pytest.mark.cuda_kernel
@pytest.mark.parametrize(("shape", "axis"), [((9001,), 0), ((70, 7), 1), ((140, 70), 0)])
@pytest.mark.parametrize(
    "name", ["linear_scan", "discounted_return", "lambda_return", "gae", "accumulated_return"]
)
def test_each_fused_form(name, shape, axis, device):
    check(name, problem(name, shape, axis=axis, ends=0.002), device, "native")


@pytest.mark.cuda_kernel
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_types_strides_and_a_gradient(dtype, device):
    rewards = torch.ones(3, 5, dtype=dtype, device=device, requires_grad=True)
    ends = torch.tensor([[0], [1], [0], [0], [0]], device=device)
    returns = rt.discounted_return(rewards.T, gamma=0.5, terminated=ends, method="native")
    returns[2].sum().backward()
    assert returns.T.tolist() == [[1.5, 1, 1.75, 1.5, 1]] * 3
    assert rewards.grad.tolist() == [[0, 0, 1, 0.5, 0.25]] * 3


def test_a_real_gpu_is_not_waited_for(device):
    if device != "cuda":
        pytest.skip("needs an NVIDIA GPU")
    arguments = on(device, problem("vtrace", (70, 3), masked=True, per_step=True, packed=True))
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = rt.whiten(rt.vtrace(**arguments).advantages)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert results.isfinite().all()


def test_the_stream_and_the_scratch_reach_both_launches(emulation):
    emulation.emulation_last_stream.restype = ctypes.c_void_p
    before = emulation.emulation_launches()
    assert rt.accumulated_return(torch.ones(20_000), gamma=1, method="native")[-1] == 20_000
    assert (emulation.emulation_launches() - before, emulation.emulation_last_stream()) == (2, STREAM)


def test_a_launch_that_fails_is_an_error(emulation, monkeypatch):
    monkeypatch.setattr(cuda.Job, "scratch_shape", (1, 3))
    with pytest.raises(RuntimeError, match="too little scratch"):
        rt.accumulated_return(torch.ones(20_000), gamma=1, method="native")


def test_the_cpu_kernel_stands_in_for_an_absent_one(emulation, monkeypatch):
    monkeypatch.setattr(cuda, "load", lambda: kernel_call.Status(False, "it was not built"))
    before = emulation.emulation_launches()
    assert rt.accumulated_return(torch.ones(9), gamma=1, method="native")[-1] == 9
    assert emulation.emulation_launches() == before
