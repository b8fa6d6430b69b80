"""Cells of text as numbers and booleans, with either decimal mark and without losing a digit."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from returnscan.trajectories import cells
from returnscan.trajectories.columns import kind_of
from returnscan.trajectories.source import Reading
from returnscan.trajectories.wording import option

Text = Any  # a chunked array of strings
_OTHER = {".": ",", ",": "."}
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"  # between thousands


def _first(text: Text, pattern: str) -> int:
    """The position of the first cell that matches, or -1."""
    return pc.index(pc.match_substring_regex(text, f"^(?:{pattern})$"), True).as_py()


def all_match(text: Text, pattern: str) -> bool:
    """Whether there are cells, and all match. The first few usually settle that they do not."""
    if pc.all(pc.match_substring_regex(text[:100], pattern := f"^(?:{pattern})$")).as_py() is False:
        return False
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())


def _grouped(mark: str) -> str:
    """Numbers such as 1,234.5, which show both what the decimal mark is and that thousands are grouped."""
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_SPACES}]\d{{3}})+[{mark}]\d+"


def _proves(columns: list[Text], mark: str) -> bool:
    """Whether a cell shows this to be the decimal mark. 1,234 and 1.234 show nothing."""
    plain = rf"[+-]?(?:(?:0|\d{{4,}})?[{mark}]\d+|\d+[{mark}](?:\d{{1,2}}|\d{{4,}}))(?:[eE][+-]?\d+)?"
    marked = (text for text in columns if pc.any(pc.match_substring(text, mark)).as_py())
    return any(_first(text, f"{plain}|{_grouped(mark)}") >= 0 for text in marked)


def _ungrouped(text: Text, name: str, rows: np.ndarray, mark: str, chosen: bool) -> Text:
    """A reward, value or step column without its thousands separators."""
    other = _OTHER[mark]
    if not pc.any(pc.match_substring_regex(text, f"[{other}{_SPACES}]")).as_py():
        return text
    separator = f"[{_SPACES}{other if chosen or _first(text, _grouped(mark)) >= 0 else ''}]"
    grouped = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}(?:{separator}\d{{3}})+(?:[{mark}]\d+)?$")
    text = pc.if_else(grouped, pc.replace_substring_regex(text, separator, ""), text)
    if (at := _first(text, rf"[+-]?[\d.,]*[{other}][\d.,]*(?:[eE][+-]?\d+)?")) >= 0:
        problem = f"{{}} does not fit the decimal mark {mark!r}; {option('decimal', 'MARK')} says which it is"
        cells.refuse(pd.Series([text[at].as_py()], [rows[at]], name=name), 0, problem)
    return text


def _stay_text(text: Text) -> bool:
    """Whether numerals would lose something as floats: a hash like 12e4567, a phone number, or digits."""
    risky = text.filter(pc.match_substring_regex(text, r".{16}|[eE]"))  # A float holds any 15 digits.
    longest = risky.take(pc.top_k_unstable(pc.binary_length(risky), 1000)).to_pylist() if len(risky) else []
    named = _first(text, r"\d{2,}[eE]\d+|\d[eE]\d{3,}|\+\d{7,}") >= 0
    return named or not all(map(cells.fits_a_float, longest))


def _column(raw: Text, text: Text, kind: str | None, mark: str, verbatim: bool) -> Text:
    """Integers, floats or booleans if every cell is one; otherwise the text."""
    digits = r"\d+" if kind == "number" else r"(?:0|[1-9]\d*)"  # 007 is a name, unless it must be a number.
    present = text
    if kind != "label":
        present = pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(cells.MISSING)), None, text)
    elif all_match(text, rf"-?{digits}(?:[{mark}]0)?"):
        present = pc.replace_substring(text, mark + "0", "")
    with contextlib.suppress(pa.ArrowInvalid):
        if all_match(present, f"-?{digits}"):
            return text if verbatim else present.cast(pa.int64())
        number = rf"(?i)[+-]?(?:(?:{digits}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d{{1,9}})?|inf)"
        if kind != "label" and all_match(present, number):
            pointed = present if mark == "." else pc.replace_substring(present, mark, ".")
            return text if verbatim or (not kind and _stay_text(pointed)) else pointed.cast(pa.float64())
        if all_match(present, "(?i)true|false"):
            return text if verbatim else present.cast(pa.bool_())
    if kind in ("number", "flag"):  # What is wrong with it is said when it is used.
        return pc.replace_substring_regex(present, rf"^([+-]?\d*)[{mark}](\d+(?:[eE][+-]?\d+)?)$", r"\1.\2")
    return present if kind else pc.if_else(pc.equal(raw, ""), None, raw)


def typed(columns: dict[str, Text], rows: np.ndarray, delimiter: str, reading: Reading) -> dict[str, Text]:
    kinds, texts = {name: kind_of(name, reading.names) for name in columns}, {}
    for name, kind in kinds.items():
        text = pc.utf8_trim_whitespace(columns[name])
        text = text if kind == "label" else pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        texts[name] = pc.if_else(pc.equal(text, ""), None, text)
    numeric, usual = [texts[name] for name in kinds if kinds[name] == "number"], ",."[delimiter != ";"]
    unusual = not reading.decimal and _proves(numeric, _OTHER[usual]) and not _proves(numeric, usual)
    mark = reading.decimal or (_OTHER[usual] if unusual else usual)
    for name, kind in kinds.items():
        if kind == "number":
            texts[name] = _ungrouped(texts[name], name, rows, mark, bool(reading.decimal))
        texts[name] = _column(columns[name], texts[name], kind, mark, reading.verbatim and not kind)
    return texts
