"""What a notebook calls: the device, figures and prose, the benchmark harness and the store of timings.

Importing it needs JAX, NumPy and pandas alone; matplotlib, IPython and SymPy load when they are used.
"""

from returnscan.machine.device import hardware
from returnscan.workbook.context.locating import locate
from returnscan.workbook.context.places import data, output, timings_in
from returnscan.workbook.drawing.figures import show
from returnscan.workbook.drawing.prose import answer, counted, listed, number, say
from returnscan.workbook.drawing.styles import COLOURS, PALETTE
from returnscan.workbook.paper import in_column, subplots
from returnscan.workbook.startup import require, start
from returnscan.workbook.study.associativity import Associativity, check_associativity
from returnscan.workbook.study.comparison import compare
from returnscan.workbook.study.speed import timing_curves
from returnscan.workbook.timing.harness import Contender, Race, time_calls
from returnscan.workbook.timing.schedule import benchmark
from returnscan.workbook.timing.store import stored, timings

__all__ = [
    "COLOURS", "PALETTE", "Associativity", "Contender", "Race", "answer", "benchmark", "check_associativity",
    "compare", "counted", "data", "hardware", "in_column", "listed", "locate", "number", "output", "require",
    "say", "show", "start", "stored", "subplots", "time_calls", "timing_curves", "timings", "timings_in",
]  # fmt: skip
