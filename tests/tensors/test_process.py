"""What `returnscan.torch` does to the process around it."""

import subprocess
import sys

import pytest
import torch  # noqa: F401 (the programs below need it)


def output(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=180).strip()


def test_it_never_starts_jax_and_so_compiles_nothing():
    program = """
import jax, torch, returnscan.torch as rt
x = torch.ones(70, 2, requires_grad=True)
flags = {"mask": torch.ones(70, 2), "segment_ids": torch.zeros(70, 2, dtype=int)}
for method in ("auto", "serial", "associative", "chunked"):
    rt.vtrace(x, x, last_value=0, log_ratios=x, gamma=x / 2, method=method, **flags).returns.sum().backward()
    rt.n_step_window(x, n=3, gamma=0.9, method=method, **flags)
    rt.retrace(x, q_values=x, next_values=x, log_ratios=x, gamma=0.9, method=method, **flags)
rt.whiten(rt.group_advantages(rt.credit_masked_rows(x[:, 0], [1] * 70).rewards, rt.segment_ids([0, 9], 70)))
rt.ends_from_starts(x > 0, True), rt.gae([], [0.0], gamma=1, lam=1)
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
print(len(jax.devices("cpu")))
"""
    assert output(program) == "3"


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_computes_on_several_threads_what_its_parent_does():
    program = """
import multiprocessing, numpy, torch, returnscan.torch as rt
torch.set_num_threads(4)
rewards = torch.from_numpy(numpy.ones(2_000_000, "float32"))
def returns(_=None):
    return rt.discounted_return(rewards, gamma=0.5).numpy()[[0, 999_999, -2, -1]].tolist()
print(returns(), multiprocessing.get_context("fork").Pool(1).map(returns, [0])[0])
"""
    assert output(program) == "[2.0, 2.0, 1.5, 1.0] [2.0, 2.0, 1.5, 1.0]"
