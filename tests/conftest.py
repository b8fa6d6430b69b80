"""Runs the suite on the device named by --device; a CPU is split into 8 virtual devices.

Types and ranks are promoted strictly. A test that needs PyTorch is skipped if that is not installed.
Under `make check-device`, so is one that needs a package of constraints.txt.
"""

import importlib.util
import os
import re
from pathlib import Path

import jax
import pytest

from returnscan.backend import cuda, primitive
from returnscan.machine import device
from returnscan.workbook.context import places, shell
from returnscan.workbook.timing import contention

REQUIRED = set(re.findall(r"(?m)^[\w-]+", (Path(__file__).parents[1] / "constraints.txt").read_text()))


def skip_if_absent(report, node, error):
    """Turns a failure into a skip if its cause is a whole package that may be absent, and is."""
    found = re.search(r"ModuleNotFoundError: No module named '(\w+)'$", error.strip())
    if not report.failed or not found or importlib.util.find_spec(found[1]):
        return report
    package = {"yaml": "pyyaml"}.get(found[1], found[1].lower().replace("_", "-"))
    if package == "torch" or (node.config.getoption("--skip-absent") and package in REQUIRED):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"needs {package}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return skip_if_absent(report, collector, str(report.longrepr))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return skip_if_absent((yield), item, call.excinfo.exconly() if call.excinfo else "")


def pytest_addoption(parser):
    parser.addoption("--device", choices=device.DEVICES, default="cpu", help="the device to test on")
    parser.addoption("--emulate-cuda", action="store_true", help="for `make test-cuda`: swap the kernels")
    parser.addoption("--skip-absent", action="store_true", help="skip the tests whose packages are absent")


def pytest_configure(config):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # some tests start other processes
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    jax.config.update("jax_numpy_rank_promotion", "raise")
    try:
        device.choose(config.getoption("--device"), virtual_devices=8)
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    if config.getoption("--emulate-cuda"):
        primitive.KERNELS["cpu"], cuda.PLATFORM, cuda.CHOSEN_BY_AUTO = cuda, "cpu", True
        if fault := device.kernel_fault():
            raise pytest.UsageError(fault)


def pytest_runtest_setup(item):
    needs_cuda = item.get_closest_marker("cuda_kernel")
    if needs_cuda and jax.default_backend() != "gpu" and not item.config.getoption("--emulate-cuda"):
        pytest.skip("needs an NVIDIA GPU, or `make test-cuda`")
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    is_native = needs_cuda or any(isinstance(value, str) and value == "native" for value in values)
    if is_native and (fault := device.kernel_fault()):
        pytest.skip(fault)


@pytest.fixture(autouse=True)
def promotion(request):
    if not request.node.get_closest_marker("standard_promotion"):
        yield
        return
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty workbook as the working folder. The braces in its name are a trap for papermill."""
    root = tmp_path / "my {work} book"
    for folder in ("notebooks", "data/profiles/tiny", "data/timings"):
        (root / folder).mkdir(parents=True)
    monkeypatch.chdir(root)
    monkeypatch.setattr(shell, "disturbed", {})
    monkeypatch.setattr(contention, "_counters", lambda: (0, 0, 0))  # tests run side by side
    return root


@pytest.fixture
def handed(home, monkeypatch):
    """Hands this process a record, as the runner would."""

    def hand(**choices):
        record = places.current()._replace(**choices)
        monkeypatch.setenv("RETURNSCAN_RUN", record.environment()["RETURNSCAN_RUN"])

    return hand


@pytest.fixture
def write_notebook(home):
    """Writes a notebook. A code cell is its source, or its source and a tag."""
    import nbformat
    from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

    def write(stem, parameters, *code, prose="# Title"):
        tagged = [(parameters, "parameters"), *((cell,) if isinstance(cell, str) else cell for cell in code)]
        cells = [new_code_cell(source, metadata={"tags": tags}) for source, *tags in tagged]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = new_notebook(cells=[new_markdown_cell(prose), *cells], metadata={"kernelspec": kernel})
        nbformat.write(notebook, home / "notebooks" / f"{stem}.ipynb")
        return home / "notebooks" / f"{stem}.ipynb"

    return write
