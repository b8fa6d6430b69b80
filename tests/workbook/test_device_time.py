"""Device time, from traces laid out as JAX's profiler writes them."""

import jax
import pytest

from returnscan.workbook.timing import device_time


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


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="takes a CPU for an accelerator")
def test_a_real_trace_is_read_and_shared_among_its_calls(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(device_time, "_TRACED", 1000)
    assert device_time.facts(lambda: jax.numpy.ones(3)) == {}  # The profiler saw no device.
    monkeypatch.setattr(device_time, "busy_seconds", lambda found: 2.0 * any(True for _ in found.planes))
    assert device_time.facts(lambda: jax.numpy.ones(3)) == {"device_seconds": 0.1}


def test_an_accelerator_is_busy_for_some_time_and_a_cpu_is_not_traced():
    x = jax.numpy.ones(1000)
    jax.block_until_ready(x + x)
    if jax.default_backend() == "cpu":
        assert device_time.facts(lambda: pytest.fail("it was called")) == {}
    else:
        assert device_time.facts(lambda: x + x)["device_seconds"] > 0
