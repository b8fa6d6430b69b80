"""The two timing grids of every stored device, and choosing among those devices."""

import re
import sys

import pandas as pd

from returnscan.machine.device import configuration, in_words
from returnscan.workbook.timing.store import timings

CELLS = {"accumulated_return": ["episodes", "max_length", "steps"], "gae": ["T", "B", "steps"]}


def load(name: str) -> pd.DataFrame:
    """One grid from every stored device, each CPU's strongest configuration and newest run first.

    A table that cannot be drawn is named and left out.
    """
    numbers = [*CELLS[name], "seconds"]
    table = timings(name)
    table = table.reindex(columns=table.columns.union([*numbers, "method"], sort=False))
    table[numbers] = table[numbers].apply(pd.to_numeric, errors="coerce")
    sound = (table[numbers] > 0).all(axis=1) & table["method"].map(lambda method: isinstance(method, str))
    for file in table.loc[~sound, "file"].unique():
        needs = f"a method and positive {', '.join(numbers)}"
        print(f"Left out: {file}, whose {name!r} needs {needs}", file=sys.stderr)
    table = table[~table["device"].isin(table.loc[~sound, "device"])]
    if table.empty:
        raise ValueError(f"no device has timings of {name}; run the notebook 04_measurement first")
    width = table["isa"].map({"avx512": 0, "avx2": 1, "portable": 2})
    order = newest_first(table).assign(width=width, fewer=-table["cores"].astype(float))
    order = order.sort_values(["source", "platform", "hardware", "fewer", "width"], kind="stable")
    return table.loc[order.index].astype(dict.fromkeys(CELLS[name], int)).reset_index(drop=True)


def real_devices(samples: pd.DataFrame) -> pd.DataFrame:
    """Of a loaded grid, each piece of hardware once: its strongest configuration, committed if possible."""
    # A table that an earlier release saved, or some columns of one, names its processor only in the label.
    in_label = samples["device"].str.replace(r"(, \d+ cores?,| \(| \[).*", "", regex=True)
    strongest = samples["device"][~samples.get("processor", in_label).duplicated()]
    return samples[samples["device"].isin(strongest)]


def newest_first(samples: pd.DataFrame) -> pd.DataFrame:
    """A loaded grid with its latest run first. Runs with no date are the oldest."""
    return samples.sort_values("measured_at", ascending=False, kind="stable")


def curves_of(samples: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The two parts of a GAE grid in which only one dimension varies, each under a label for its axis.

    They are the tapes, and the batches of the length that was timed at the most widths. The new column `size`
    holds the dimension that varies.
    """
    tapes, batches = samples[samples["B"] == 1], samples[samples["B"] > 1]
    length = batches.groupby("T")["B"].nunique().idxmax() if len(batches) else 0
    batches = batches[batches["T"] == length]
    return {
        "steps on a tape, T": tapes.assign(size=tapes["T"]),
        f"columns of {length:,} steps, B" if length else "columns, B": batches.assign(size=batches["B"]),
    }


def describe(samples: pd.DataFrame, wanted: str = "") -> str:
    """The device of a loaded grid whose label or file name has all the words of `wanted`.

    By default it is the one on which this machine last ran the grid, or else the one with the largest grid.
    """
    devices = samples.drop_duplicates("device").set_index("device")
    if not wanted:
        here = (devices["source"] == "fresh") | (devices["file"] == f"{configuration().slug}.json")
        fresh = devices[here].sort_values("used_at")
        cells = samples.drop_duplicates(["device", "steps"]).groupby("device", sort=False).size()
        return fresh.index[-1] if len(fresh) else cells.idxmax()
    names = {label: _words(f"{label} {file} {in_words(file)}") for label, file in devices["file"].items()}
    found = [label for label, words in names.items() if _words(wanted) <= words]
    if wanted in devices.index:
        return wanted
    if len(found) != 1:
        choices = "; ".join(found or devices.index)
        raise ValueError(f"{wanted!r} fits {len(found)} devices; choose among: {choices}")
    return found[0]


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z0-9]+", text.lower()))


def shapes(samples: pd.DataFrame) -> pd.Categorical:
    """A label for the shape of each row of the GAE grid: tapes first, then batches, by size."""
    labels = [
        f"[{t}, {b}]" if b > 1 else f"tape of {t:,}" for t, b in zip(samples["T"], samples["B"], strict=True)
    ]
    order = samples.assign(label=labels, batch=samples["B"] > 1).sort_values(["batch", "steps"])
    return pd.Categorical(labels, order["label"].unique())
