"""The steps of a study of a reader's loop. Each shows its results, and gives a `Finding` for the verdict."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from returnscan.arrays.jax_versions import enable_x64
from returnscan.machine import scripts
from returnscan.workbook import diagrams
from returnscan.workbook.context import places, shell
from returnscan.workbook.drawing.prose import answer, listed, number, say
from returnscan.workbook.study import (
    account,
    associativity,
    document,
    paper_files,
    paper_folder,
    speed,
    verification,
)
from returnscan.workbook.study.comparison import positions_of_numbers
from returnscan.workbook.study.subject import LOOP, Recurrence
from returnscan.workbook.timing import statistics

__all__ = ["Finding", "compose", "conclude", "derive", "follow_nan", "prove", "race", "verify"]


class Finding(NamedTuple):
    """What a step found, in whole sentences, whether that fails the study, and the `details` behind it."""

    text: str
    failed: bool = False
    details: Any = None


def derive(recurrence: Recurrence) -> None:
    """Show what each row does to the carry."""
    if recurrence.obstacle:
        say(f"`affine_scan` cannot run this step: {recurrence.obstacle}.")
    say(document.markdown(account.elements(recurrence)))


def compose(recurrence: Recurrence) -> None:
    """Show two steps composed, and the source of a derived operator."""
    say(document.markdown(account.operator(recurrence)))
    if recurrence.derived_source:
        say("This is the source that is proved, checked and timed below.")
        say(f"```python\n{recurrence.derived_source}```")


def prove(recurrence: Recurrence) -> Finding:
    """Prove, test or refute each operator, on the elements of all the study's lengths together."""
    with scripts.blame(recurrence.path, "the test of its operator"), enable_x64():
        scans = list(zip(*map(recurrence.operators, recurrence.lengths), strict=True))
        examinations = [_examine(by_length) for by_length in scans]
    say(document.markdown(account.proof(recurrence, examinations)))

    verdicts = {one.associativity.verdict for one in examinations}
    if "refuted" in verdicts:
        text = "The operator is not associative on the example's elements, so a scan may give wrong numbers."
        return Finding(text, True, examinations)
    text = "The operator is proved associative"
    if "tested" in verdicts:
        text = "The operator is associative in a test, but that is not proved"
    if provisos := list(dict.fromkeys(proviso for one in examinations for proviso in one.provisos)):
        text += f", provided that {listed(provisos)} in every element, which is so in the example"
    text += "."
    elements = [x for scan in scans for _, x in scan]
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(elements)):
        text += " Elements that hold an infinity or a NaN were only tested."
    assumed = [f"`{line}`" for stage in recurrence.stages for line in stage.assumptions]
    if any(stage.needs_finite_numbers for stage in recurrence.stages):
        assumed.append("finite numbers")
    if assumed:
        text += f" Its derivation assumes {listed(assumed)}. That is so on every row that was checked."
    if recurrence.stages and any((np.abs(x.get("a", 0)) > 1).any() for x in elements):
        text += " Some factors exceed 1, so on other rows their product may overflow in a parallel method."
    return Finding(text, False, examinations)


def _examine(by_length: Sequence[tuple[Any, Any]]) -> associativity.Examination:
    """The worst result for one operator. Elements can be pooled only if their other axes are alike."""
    pools: dict[str, list[Any]] = {}
    for _, elements in by_length:
        pools.setdefault(str(jax.tree.map(lambda x: x.shape[1:], elements)), []).append(elements)
    pooled = (jax.tree.map(lambda *parts: np.concatenate(parts), *pool) for pool in pools.values())
    found = (associativity.examine(by_length[0][0], elements) for elements in pooled)
    return min(
        found,
        key=lambda x: (["refuted", "tested", "proved"].index(x.associativity.verdict), -len(x.provisos)),
    )


def verify(recurrence: Recurrence) -> Finding:
    """Compare each method with the loop in float64, in values and gradients, at every length."""
    checks = pd.DataFrame(verification.checks(recurrence))
    worst = checks.groupby("method", sort=False)[["values", "gradients"]].max()
    faults = checks[checks["fault"] != ""].drop_duplicates("method").set_index("method")
    shown = worst.map(_error).set_axis(["largest error in values", "largest error in gradients"], axis=1)
    shown["matches the loop"] = [
        f"no, on {faults.length[x]:,} rows" if x in faults.index else "yes" for x in worst.index
    ]
    diagrams.table(shown)

    if len(faults):
        first = faults.iloc[0]
        verb = "does" if len(faults) == 1 else "do"
        text = f"{listed(f'`{x}`' for x in faults.index)} {verb} not give the loop's numbers. "
        text += f"With `{first.name}` on {first.length:,} rows, {first.fault}."
        if (
            "serial" in faults.index
            and not faults.has_right_values["serial"]
            and "elements" in recurrence.namespace
        ):
            text += (
                " The serial method moves no brackets, so the elements do not describe the step. Check that "
                "`resets` marks every row that drops the carry, and that `combine` takes its operands in the "
                "order of time, also when the loop runs in reverse."
            )
    else:
        largest = number(max(worst.max(axis=None), 1e-16), 1)
        text = (
            f"All {len(worst)} methods match the loop in float64, in values and gradients, on "
            f"{_rows(recurrence.lengths)}. The largest relative error is {largest}."
        )
    if tied := [f"`{name}`" for name in checks["tied_input"].unique() if name]:
        text += (
            f" On the exact inputs, the gradient with respect to {listed(tied)} is not the loop's. It "
            "agrees once they are moved very slightly, so the cause is a tie in a maximum or a minimum, in "
            "your loop or in the operator."
        )
    if recurrence.too_long:
        text += f" Its matrices would fill the memory on {_rows(recurrence.too_long)}, so that was not run."
    say(text)
    return Finding(text, len(faults) > 0, checks)


def _error(share: float) -> str:
    return "0" if share == 0 else "another shape or NaN" if share == np.inf else number(share, 1)


def _rows(lengths: Any) -> str:
    return f"{listed(map(str, lengths))} rows"  # Commas inside the numbers would blur the list.


def follow_nan(recurrence: Recurrence) -> Finding:
    """See whether a NaN gets from one episode into another, on the shortest example that has a cut."""
    checks = map(recurrence.follow_nan, recurrence.lengths)
    crosses, is_by_factor, never_cut = next((one for one in checks if one.crosses), ({}, False, ()))
    if not crosses:
        text = "The NaN test did not run, since it needs rows of floats and a row that drops the carry."
    elif crosses[LOOP] and is_by_factor:
        text = (
            "**A NaN crosses from one episode into another**, because the loop multiplies its carry by 0 "
            "at an episode's end, and `0 * nan` is `nan`. To stop that, look at every part `y` of the carry. "
            "Replace each product such as `(1 - done) * y` by `jnp.where(done, 0, y)`."
        )
    elif crosses[LOOP]:
        text = (
            "**A NaN crosses from one episode into another**, because the loop drops its carry by "
            "arithmetic, such as adding an infinity. Use `jnp.where` to replace the carry at an episode's "
            "end."
        )
    elif any(crosses.values()):
        text = "**A NaN crosses from one episode into another** in the scan, though not in your loop. "
        if "elements" in recurrence.namespace:
            text += "Mark the rows that drop the carry in `resets(rows)`."
        else:
            text += "A scan starts afresh only where a row drops every part of the carry that it holds."
    elif never_cut:
        leaves = listed(f"`{recurrence.input_name(leaf)}`" for leaf in never_cut)
        text = (
            f"No row resets {leaves}, so a NaN that gets there stays. In the rest of the carry, it does not."
        )
    else:
        text = "A NaN stays in its own episode."
    say(text)
    return Finding(text, False, crosses)


def race(
    recurrence: Recurrence, proof: Finding, match: Finding, lengths: Sequence[int], repeats: int
) -> Finding:
    """Time the loop and each method that gave its numbers, forward and with the gradient."""
    lengths = [length for length in lengths if length not in recurrence.too_long] or recurrence.lengths
    is_right = match.details.groupby("method", sort=False)["has_right_values"].all()
    methods = [name for name in is_right.index[is_right] if name == "serial" or not proof.failed]
    if not methods:
        say(text := "No method gave the loop's numbers, so none was timed.")
        return Finding(text)
    loops: dict[str, Any] = {LOOP: recurrence.loop}
    if jax.default_backend() != "cpu":  # There, unrolling saves launches. On a CPU it only costs.
        loops[f"{LOOP}, unrolled"] = partial(recurrence.loop, unroll=16)
    contenders = loops | {name: recurrence.contenders()[name] for name in methods}
    has_floats = bool(positions_of_numbers(jax.tree.leaves(recurrence.example(2))))
    table = "study_" + re.sub(r"\W", "_", recurrence.path.stem)
    samples = speed.timing_curves(
        table, contenders, recurrence.example, lengths, repeats, with_gradient=has_floats
    )

    counted = samples[samples["agrees"]]
    jobs = counted.groupby("computes", sort=False) if has_floats else [(speed.VALUES, counted)]
    standings = {str(job): statistics.standings(own, list(loops), "length") for job, own in jobs}
    standings = {job: _without_slight_leads(one) for job, one in standings.items() if len(one)}
    if standings:
        diagrams.table(
            pd.concat({job: _shown(one, loops) for job, one in standings.items()}, names=["what is timed"])
        )
    sentences = [_on_speed(job, one, loops) for job, one in standings.items()]
    if len(drifted := samples[~samples["agrees"]]):
        names = listed(f"`{x}`" for x in drifted["method"].unique())
        where = _rows(sorted({*drifted["length"]}))
        sentences.append(
            f"**Without float64, as it was timed, the loop differs from {names} by more than 0.1%** on "
            f"{where}. They agree in float64, so rounding or overflow is the cause. Those timings are not "
            "counted."
        )
    return Finding(" ".join(sentences), False, samples)


def _without_slight_leads(standings: pd.DataFrame) -> pd.DataFrame:
    """Two runs on one machine can differ by a tenth, so a smaller lead counts as none."""
    return standings.assign(leader=standings["leader"].mask(standings["speedup"].between(1 / 1.1, 1.1), ""))


def _shown(standings: pd.DataFrame, loops: dict[str, Any]) -> pd.DataFrame:
    columns = {
        "your loop (µs)": (standings["seconds"] * 1e6).map("{:,.0f}".format),
        "fastest method": standings["rival"],
        "its speed-up": standings["speedup"].map("{:.2f}".format),
        "which is faster": [
            "your loop" if x in loops else "returnscan" if x else "within the noise"
            for x in standings["leader"]
        ],
    }
    return pd.DataFrame(columns).rename("{:,}".format).rename_axis("rows")


def _on_speed(job: str, standings: pd.DataFrame, loops: dict[str, Any]) -> str:
    won, lost = (
        standings[standings["leader"] == standings["rival"]],
        standings[standings["leader"].isin(loops)],
    )
    clauses = []

    def by(ratios: pd.Series) -> str:
        return f"by a factor of {'up to ' if len(ratios) > 1 else ''}{ratios.max():.1f}"

    if len(lost):
        clauses.append(f"**your loop is faster** on {_rows(lost.index)}, {by(1 / lost['speedup'])}")
    if len(won):
        best: Any = won.loc[won["speedup"].idxmax()]
        clauses.append(
            f"returnscan is faster on {_rows(won.index)}, {by(won['speedup'])} with `{best.rival}`"
        )
    if len(tied := standings[standings["leader"] == ""]):
        clauses.append(f"neither is clearly faster on {_rows(tied.index)}")
    first, *others = clauses
    lead = "Without the gradient" if job == speed.VALUES else "With the gradient"
    return " ".join([f"{lead}, {first}.", *(f"{clause.replace('neither', 'Neither')}." for clause in others)])


def conclude(
    recurrence: Recurrence, proof: Finding, match: Finding, on_nan: Finding, timing: Finding
) -> None:
    """Show the verdict. If the loop passed, write the files for a paper to build/studies/NAME_paper."""
    name, failed = f"`{recurrence.path.name}`", proof.failed or match.failed
    if failed:
        headline = f"**Failed: the parallel scan of {name} cannot be trusted.**"
    elif recurrence.is_affine:
        headline = f"**Passed: the loop in {name} runs as `affine_scan`.**"
    else:
        whose = "an operator derived from its step" if recurrence.stages else "the file's own operator"
        headline = f"**Passed: the loop in {name} runs as `segmented_scan`, with {whose}.**"
    findings = sorted([proof, match, on_nan, timing], key=lambda one: not one.failed)
    answer("\n\n".join([headline, *(one.text for one in findings)]), failed=failed)

    folder = places.current().output / paper_folder.FOLDER / f"{recurrence.path.stem}_paper"
    contents = {} if failed else paper_files.contents(recurrence, proof.details, timing.details)
    paper_folder.replace_files(folder, contents)
    if contents and shell.is_live():
        shell.remark(f"The files for a paper are in `build/{paper_folder.FOLDER}/{folder.name}`.")
