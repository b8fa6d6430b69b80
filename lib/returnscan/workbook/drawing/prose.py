"""Prose that holds computed numbers."""

import math
from collections.abc import Iterable

from returnscan.workbook.context import shell


def number(value: float, digits: int = 2) -> str:
    """A number to `digits` significant ones, as people write it: 0, 0.25, 1,300, or with a power of ten."""
    if value < 0:
        return "\N{MINUS SIGN}" + number(-value, digits)
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "\N{INFINITY}"
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    if -4 < int(exponent) < 9:
        text = f"{float(f'{mantissa}e{exponent}') + 0:,.{max(digits - 1 - int(exponent), 0)}f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    power = "10" + str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    factor = "" if float(mantissa) == 1 else f"{float(mantissa):.{digits}g}\xa0\N{MULTIPLICATION SIGN}\xa0"
    return factor + power


def listed(words: Iterable[str]) -> str:
    """Words as a sentence lists them: "a, b and c"."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def counted(number: int, noun: str) -> str:
    """A count with its noun, which gets an "s" unless there is one: "1 shape", "1,000 steps"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def say(markdown: str) -> None:
    """Display prose that holds computed numbers."""
    shell.markdown(markdown, "prose")


def answer(markdown: str, *, failed: bool = False) -> None:
    """Display the closing answer. Its first sentence is the notebook's finding on the index page.

    `failed` says that the reader's own code did not pass, which a page shows in another colour and
    `returnscan study` gives as its exit status.
    """
    if failed:
        shell.report(faults=[markdown])
    shell.markdown(markdown, "answer failed" if failed else "answer")
    for warning in shell.disturbed.values():
        shell.markdown(warning, "warning")
