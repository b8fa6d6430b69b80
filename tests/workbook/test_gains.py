"""The two measurements that explain GAE's speed. The harness checks every stage against float64."""

import numpy as np
import pytest

from returnscan import reference
from returnscan.backend import cpu
from returnscan.machine import device
from returnscan.workbook import gains
from returnscan.workbook.peers import jobs

pytestmark = pytest.mark.standard_promotion
on_the_kernel = pytest.mark.skipif("not gains._has_kernel()", reason="needs the CPU kernel")


@on_the_kernel
@pytest.mark.parametrize("shape", [[1], [700], [1, 5], [300, 7]])
def test_the_scalar_stages_give_the_reference_and_leave_their_inputs_alone(shape):
    arrays = {name: jobs.rollout(shape)[name] for name in ("rewards", "values", "terminated")}
    expected = reference.gae(**arrays, gamma=jobs.GAMMA, lam=jobs.LAM).advantages
    for stage in (gains._in_python, gains._in_one_lane, gains._in_python):
        np.testing.assert_allclose(stage(**arrays), expected, atol=1e-4)


@on_the_kernel
def test_each_stage_of_lanes_runs_its_own_instruction_set_on_one_thread(home, monkeypatch):
    calls, run = set(), cpu.run
    monkeypatch.setattr(
        cpu, "run", lambda *a, **options: (calls.add(tuple(options.values())), run(*a, **options))
    )
    stages = gains.by_cause([[40], [6, 20]], 1).method.unique().tolist()
    isas = cpu.status().isas[cpu.status().isas.index(cpu.status().isa) :]
    assert calls == {(1, isa) for isa in isas} | {(device.host().cores, isas[0])}
    lanes = ["4 lanes", "8 lanes", "16 lanes"][: len(isas)]
    assert stages == ["Python loop", "compiled loop", "fused loop", *lanes, "all threads", "returnscan"]


def test_without_the_kernel_only_its_stages_are_left_out(home, monkeypatch):
    monkeypatch.setattr(gains, "_has_kernel", lambda: False)
    assert set(gains.by_cause([[5]], 1).method) == {"Python loop", "compiled loop", "returnscan"}


def test_without_rlax_the_map_has_a_loop_for_the_gradient_too(home, monkeypatch):
    monkeypatch.setattr(jobs, "installed", lambda *_: [])
    samples = gains.by_shape([3, gains.MOST_STEPS], [2], 1)
    assert set(zip(samples.job, samples["T"], samples.contender, strict=True)) == {
        (job, 3, contender) for job in ("gae", "gae gradient") for contender in ("returnscan", "lax.scan")
    }


@pytest.mark.parametrize(("lengths", "widths"), [([], [1]), ([0], [4]), ([2**22], [2])])
def test_a_map_without_cells_is_refused(lengths, widths):
    with pytest.raises(ValueError, match="at least one pair"):
        gains.by_shape(lengths, widths, 1)
