"""What a paper takes from a study: the operator's source, its derivation, and its curves with a caption."""

from collections.abc import Sequence
from functools import partial

import jax
import pandas as pd

from returnscan.machine import device
from returnscan.workbook import paper
from returnscan.workbook.drawing import figures
from returnscan.workbook.study import account, derived_file, document, paper_folder, speed
from returnscan.workbook.study.associativity import Examination
from returnscan.workbook.study.subject import LOOP, Recurrence


def contents(
    recurrence: Recurrence, proofs: Sequence[Examination], samples: pd.DataFrame
) -> dict[str, bytes]:
    """Each file, by its name."""
    blocks = ["### Elements", *account.elements(recurrence), "### Operator", *account.operator(recurrence)]
    blocks += ["### Associativity", *account.proof(recurrence, proofs)]
    texts = {
        paper_folder.SCAN: _source(recurrence),
        paper_folder.DERIVATION: "% This fragment needs \\usepackage{amsmath}.\n" + document.latex(blocks),
        paper_folder.SAMPLES: samples.to_csv(index=False),
        paper_folder.CAPTION: f"\\caption{{{_caption(recurrence, samples)}}}\n",
    }
    return {name: text.encode() for name, text in texts.items()} | {
        paper_folder.CURVES: _figure(recurrence, samples)
    }


def _source(recurrence: Recurrence) -> str:
    """The reader's file, followed by what was derived from it."""
    added = recurrence.derived_source
    if recurrence.is_affine:
        added = derived_file.for_affine(recurrence.reverse, recurrence.namespace)
    return f"{recurrence.source.rstrip()}\n\n\n{added}" if added else recurrence.source


def _shape(recurrence: Recurrence) -> str:
    """The type and shape of the largest array of rows."""
    largest = max(jax.tree.leaves(jax.device_put(recurrence.example(2)[1])), key=lambda x: x.nbytes)
    return f"{largest.dtype}[{', '.join(['rows', *map(str, largest.shape[1:])])}]"


def _figure(recurrence: Recurrence, samples: pd.DataFrame) -> bytes:
    machine = device.configuration()
    cores = f", {machine.cores} {'core' if machine.cores == 1 else 'cores'}" if machine.cores else ""
    disturbed = "; disturbed by other work" if samples.attrs["disturbed"] else ""
    notes = figures.Notes([f"{machine.hardware}{cores}; {_shape(recurrence)}{disturbed}"], is_warning=False)
    drawing = partial(speed.draw, samples, list(dict.fromkeys([LOOP, *samples["method"]])))
    return figures.render(drawing, paper.COLUMN, notes, ["pdf"])[0]["pdf"]


def _caption(recurrence: Recurrence, samples: pd.DataFrame) -> str:
    scan = "affine_scan" if recurrence.is_affine else "segmented_scan"
    sentences = [
        f"The time for one compiled call of the loop in `{recurrence.path.name}` (dashed), and of each "
        f"method of returnscan's `{scan}`, on `{_shape(recurrence)}`.",
        "The gradient is that of the sum of the squared results." if "computes" in samples else "",
        "Lines are medians, and bands hold the middle 80% of the samples.",
        "A cross marks a result that differs from the loop's by rounding."
        if not samples["agrees"].all()
        else "",
        f"Measured on {samples.attrs['provenance']}.",
    ]
    return document.paragraph(" ".join(filter(None, sentences)))
