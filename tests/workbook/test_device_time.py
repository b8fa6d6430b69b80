"""Device time, from traces laid out as JAX's profiler writes them."""

import jax
import pytest

from returnscan.workbook.timing import device_time, schedule


def trace(planes):
    """From each plane's lines, and each line's events as pairs of microseconds."""

    def line(name, events):
        each = (f"events {{ offset_ps: {a * 10**6} duration_ps: {(b - a) * 10**6} }}" for a, b in events)
        return f'lines {{ name: "{name}" {" ".join(each)} }}'

    each = (f'planes {{ name: "{name}" {" ".join(map(line, x, x.values()))} }}' for name, x in planes.items())
    return jax.profiler.ProfileData.from_text_proto(" ".join(each))


def test_gaps_and_the_host_do_not_count_and_overlaps_count_once():
    card = {
        "Stream #13(Compute)": [(0, 10), (30, 35)],
        "Stream #14(MemcpyD2D)": [(2, 4), (8, 12)],
        "XLA Ops": [(0, 10)],
        "XLA Modules": [(0, 35)],
    }
    found = device_time.busy_seconds(trace({"/device:GPU:0": card, "/host:CPU": {"Stream": [(0, 99)]}}))
    assert found == pytest.approx(17e-6)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="expects no device in the trace")
def test_a_real_trace_is_read_and_shared_among_its_calls(monkeypatch):
    assert device_time.measure(lambda: jax.numpy.ones(3), 1e-4) == 0
    monkeypatch.setattr(device_time, "busy_seconds", lambda found: 2.0 * any(True for _ in found.planes))
    assert device_time.measure(lambda: jax.numpy.ones(3), 1e-4) == 0.1


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs an accelerator")
def test_an_accelerator_is_busy_for_some_time():
    x = jax.numpy.ones(1000)
    assert device_time.measure(lambda: x + x, 1e-4) > 0


@pytest.mark.parametrize(
    ("profiler", "seconds", "words"),
    [
        (lambda *_: 0.25, [0.25], ""),
        (lambda *_: 0, [], "holds no work"),
        (lambda *_: 1 / 0, [], "ZeroDivision"),
    ],
)
def test_a_fault_of_the_profiler_costs_only_its_column(handed, monkeypatch, capsys, profiler, seconds, words):
    handed(profile="tiny")
    monkeypatch.setenv("RETURNSCAN_PROFILE", "1")
    monkeypatch.setattr(device_time, "measure", profiler)
    plan = schedule.Plan(
        "sums", lambda n: {"sum": lambda: n + n}, [{"n": 1}, {"n": 2}], 2, {}, is_profiled=True
    )
    [table] = schedule.measure(plan)
    assert len(table) == 4 and list(set(table.get("device_seconds", []))) == seconds
    assert words in capsys.readouterr().err
