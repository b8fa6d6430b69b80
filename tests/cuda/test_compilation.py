"""With an nvcc, the kernel compiles for every card with all its numbers in registers, and loads anywhere."""

import ctypes
import re
import runpy
from pathlib import Path

import jax
import pytest

BUILD = runpy.run_path(str(Path(__file__).parents[2] / "lib" / "native" / "cuda" / "build.py"))


@pytest.mark.skipif(not BUILD["find_nvcc"](), reason="needs nvcc")
def test_no_spills_and_no_atomics(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("RETURNSCAN_BUILD_CUDA", raising=False)
    monkeypatch.delenv("LD_PRELOAD", raising=False)  # The sanitizer is for this process, not for nvcc.
    library, keep = tmp_path / "cuda.so", ["--keep", f"--keep-dir={tmp_path}"]
    record = BUILD["build"](library, jax.ffi.include_dir(), "c++", "-Xptxas=-v", *keep)
    report = capsys.readouterr().out
    assert record.startswith("built for") and "sm_90" in record, report
    assert "warning" not in report

    memory = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", report)
    assert memory == [("0", "0", "0")] * 12 * record.count("sm_")  # 2 launches of 3 forms in 2 types
    code = (tmp_path / "kernel.ptx").read_text()
    assert "shfl.sync" in code and not re.search(r"\b(atom|red)\.(global|shared|relaxed)", code)
    assert ctypes.CDLL(str(library)).returnscan_threads() == 256


@pytest.mark.skipif(not BUILD["find_nvcc"](), reason="needs nvcc")
def test_two_builds_are_alike_so_that_a_second_run_keeps_the_first_one_s_timings(tmp_path, monkeypatch):
    monkeypatch.delenv("RETURNSCAN_BUILD_CUDA", raising=False)
    monkeypatch.delenv("LD_PRELOAD", raising=False)
    built = []
    for _ in range(2):
        BUILD["build"](tmp_path / "cuda.so", jax.ffi.include_dir(), "c++")
        built.append((tmp_path / "cuda.so").read_bytes())
    assert built[0] == built[1]
