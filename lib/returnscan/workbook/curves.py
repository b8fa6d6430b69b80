"""Timing curves: loading the grids of every device, reading what their samples show, and drawing them."""

from returnscan.workbook.drawing.plots import count, legend, lines, mark, panels, plain_ticks
from returnscan.workbook.drawing.styles import MARKERS, style
from returnscan.workbook.timing.devices import (
    CELLS,
    curves_of,
    describe,
    load,
    newest_first,
    real_devices,
    shapes,
)
from returnscan.workbook.timing.statistics import crossovers, leader, speedup, spread, standings

__all__ = [
    "CELLS", "MARKERS", "count", "crossovers", "curves_of", "describe", "leader", "legend", "lines", "load",
    "mark", "newest_first", "panels", "plain_ticks", "real_devices", "shapes", "speedup", "spread",
    "standings", "style",
]  # fmt: skip
