"""Measuring times, storing them, and reading what the samples show."""

# The benchmark scripts of earlier releases take these from here.
from returnscan.workbook.timing.harness import Contender as Contender
from returnscan.workbook.timing.harness import Race as Race
from returnscan.workbook.timing.harness import time_calls as time_calls
