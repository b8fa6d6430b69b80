"""Planting the faults takes too long for this suite, which only checks that the list fits today's code."""

import runpy
from pathlib import Path

PLANT = runpy.run_path(str(Path(__file__).with_name("plant.py")))


def test_each_fault_has_exactly_one_place():
    places = {
        (file, right): (PLANT["NATIVE"] / file).read_text().count(right) for file, right, _ in PLANT["FAULTS"]
    }
    assert places and {fault: count for fault, count in places.items() if count != 1} == {}
