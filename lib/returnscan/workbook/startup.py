"""What a notebook's first cell calls."""

import importlib

from returnscan.machine.device import choose, hardware
from returnscan.workbook.context import shell
from returnscan.workbook.drawing.styles import MATPLOTLIB_STYLE, PALETTE


def start(device: str, virtual_devices: int | None = None) -> None:
    """Pick and check the device ("cpu", "gpu" or "tpu") and set the plot style.

    Call it before JAX computes anything. `virtual_devices` splits the CPU into that many devices.
    """
    import matplotlib.pyplot as plt

    choose(device, virtual_devices)
    shell.report(hardware=[hardware()])
    plt.switch_backend(plt.get_backend())  # the inline backend sets a style of its own when it loads
    plt.rcParams.update(MATPLOTLIB_STYLE)
    plt.rc("axes", prop_cycle=plt.cycler(color=PALETTE))


class NotebookSkipped(ModuleNotFoundError):
    """A notebook cannot run here. The runner shows it as skipped."""


def require(*packages: str) -> None:
    """Stop the notebook as skipped unless these optional packages can be imported."""
    try:
        for package in packages:
            importlib.import_module(package)
    except ModuleNotFoundError as error:
        remedy = f"pip install {' '.join(packages)}"
        raise NotebookSkipped(f"it needs `{error.name}`, which is missing; `{remedy}` adds it") from None
