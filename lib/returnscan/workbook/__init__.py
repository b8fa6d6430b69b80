"""What a notebook calls: the device, figures and prose, the benchmark harness and the store of timings.

Importing it needs JAX, NumPy and pandas alone; matplotlib and IPython load when something is shown.
"""

from returnscan.workbook.device import hardware
from returnscan.workbook.display import COLOURS, PALETTE, answer, require, say, show, start
from returnscan.workbook.places import data, output
from returnscan.workbook.schedule import benchmark
from returnscan.workbook.store import stored, timings
from returnscan.workbook.timing import Contender, Race, time_calls

__all__ = [
    "COLOURS", "PALETTE", "Contender", "Race", "answer", "benchmark", "data", "hardware", "output", "require",
    "say", "show", "start", "stored", "time_calls", "timings",
]  # fmt: skip
