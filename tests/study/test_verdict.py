"""A study's verdict on right and wrong operators, its page, and its files for a paper."""

import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from returnscan import workbook as wb
from returnscan.cli import main
from returnscan.machine import device
from returnscan.workbook import recurrence, studies
from returnscan.workbook.context import places
from returnscan.workbook.study import account, document

pytestmark = pytest.mark.standard_promotion

EXAMPLES = places.shipped() / "data" / "recurrences"
BACKUP = (EXAMPLES / "max_backup.py").read_text()
SHORT = ["--profile", "tiny", "-p", "checked_length=6", "-p", "lengths=[4]"]


@pytest.fixture
def two_methods(monkeypatch):
    monkeypatch.setattr(device, "methods", lambda: ["serial", "chunked"])


def summed(step, elements, rows, combine="earlier + later"):
    return f"""
def step(y, x): return ({step},) * 2
def elements(x): return {elements}
def combine(earlier, later): return {combine}
def example(length):
    t = np.arange(length)
    return 0.0, {rows}
"""


LATE_FAULTS = {
    "no resets, and long episodes": (
        BACKUP.split("def resets")[0].replace(
            "random.random(length) < 0.02", "np.arange(length) % 200 == 199"
        ),
        "`resets` marks every row",
    ),
    "a floor that is reached late": (
        summed(
            "jnp.maximum(y + x, 0)", "x", "np.where(t < 300, 1.0, -9.0)", "jnp.maximum(earlier + later, 0)"
        ),
        "`chunked` does not",
    ),
    "one row that is slightly off": (
        summed("y + x", "x + 0.01 * (x == 2)", "np.where(t == 333, 2, np.sin(t))"),
        "where the loop gives",
    ),
    "an error beside huge numbers": (
        summed(
            "jnp.maximum(y, x)",
            "jnp.where(x < 1e9, jnp.minimum(x, 390), x)",
            "np.where(t == 399, 1e12, t)",
            "jnp.maximum(earlier, later)",
        ),
        "the carry `y` that row 399 is given is 390, where the loop gives 398",
    ),
    "a gradient that is stopped on a rare row": (
        summed("y + x", "jnp.where(x > 5, jax.lax.stop_gradient(x), x)", "np.sin(t) + 9 * (t == 333)"),
        "the gradient with respect to `x` differs",
    ),
}


@pytest.mark.parametrize("fault", LATE_FAULTS)
def test_a_fault_that_appears_late_or_rarely_fails(written, two_methods, fault):
    source, words = LATE_FAULTS[fault]
    found = studies.verify(recurrence.load(written(source), [60, 400]))
    assert found.failed and words in found.text and "on 400 rows" in found.text
    assert (found.details.query("length == 60").fault == "").all()


def test_a_proof_s_proviso_is_stated_and_is_held_against_one_late_element(written):
    source = summed(
        "jnp.maximum(y + x, 0)", "x", "np.where(t == 9999, -9.0, 1)", "jnp.maximum(earlier + later, 0)"
    )
    early = studies.prove(recurrence.load(written(source), [150]))
    assert not early.failed and "proved associative, provided that `element` ≥ 0" in early.text
    assert studies.prove(recurrence.load(written(source), [150, 20_000])).failed


def test_ties_are_no_fault(written, two_methods):
    source = summed("jnp.maximum(y, x)", "x", "t % 3 + 2.0", "jnp.maximum(earlier, later)")
    found = studies.verify(recurrence.load(written(source), [70]))
    assert not found.failed and "tie" in found.text


def test_a_nudge_sets_no_flag_that_would_hide_a_wrong_gradient():
    contenders = {
        "right": lambda x, done: jnp.where(done, 0, x * x),
        "wrong": lambda x, done: jnp.where(done, 0, x * jax.lax.stop_gradient(x)),
    }
    assert wb.compare(contenders, np.arange(4.0), np.zeros(4)).fault["wrong"] == "the gradients differ"


@pytest.mark.parametrize("step", ["(x + y / 2).astype(%s)", "x + jnp.asarray(y, %s) / 2"])
def test_a_cast_to_float32_has_a_remedy(written, only_serial, step):
    source = f"def step(y, x): return {step}, y\ndef example(length): return np.float32(0), np.ones(length)"
    with pytest.raises(ValueError, match=r"casts its carry to float32 on line 2 of mine.py.*own `.dtype`"):
        recurrence.load(written(source % "jnp.float32"))
    assert not studies.verify(recurrence.load(written(source % "y.dtype"))).failed


def test_a_factor_of_zero_is_named_and_a_reached_bound_is_not(written, only_serial):
    mine = recurrence.load(EXAMPLES / "gae.py", [4, 60])
    assert "multiplies its carry by 0 at an episode's end" in studies.follow_nan(mine).text
    assert "never" not in document.markdown(account.elements(mine))
    crowded = (EXAMPLES / "reach_avoid.py").read_text().replace("normal(-1, 1", "normal(2, 1")
    assert (
        studies.follow_nan(recurrence.load(written(crowded), [200])).text == "A NaN stays in its own episode."
    )


def test_a_tracker_that_starts_at_minus_infinity_passes_and_is_said_to_keep_a_nan(written, two_methods):
    source = """
def step(carry, row):
    (total, best), (reward, done) = carry, row
    best = jnp.where(done, jnp.maximum(best, total + reward), best)
    return (jnp.where(done, 0, total + reward), best), best
def example(length): return (0.0, -np.inf), (np.sin(np.arange(length)), np.arange(length) % 9 == 8)
"""
    mine = recurrence.load(written(source), [70])
    assert not studies.verify(mine).failed and not studies.prove(mine).failed
    source = source.replace(
        "jnp.where(done, jnp.maximum(best, total + reward), best)", "jnp.maximum(best, total)"
    )
    assert "No row resets `best`" in studies.follow_nan(recurrence.load(written(source), [70])).text


@pytest.mark.parametrize(
    ("carried", "words"),
    [("y + jnp.log1p(-done)", "adding an infinity"), ("jnp.where(done, -jnp.inf, y)", "stays")],
)
def test_an_episode_that_ends_in_log_space(written, only_serial, carried, words):
    source = f"""
def step(y, row):
    x, done = row
    return jnp.logaddexp(x, {carried}), y
def example(length): return 0.0, (np.sin(np.arange(length)), 1.0 * (np.arange(length) % 9 == 8))
"""
    assert words in studies.follow_nan(recurrence.load(written(source))).text


def test_resets_keep_a_nan_out_of_the_scan(written, only_serial):
    source = (EXAMPLES / "matrix.py").read_text()
    zeroed = source.replace("pushes, _ = rows", "pushes, starts = rows; matrices *= ~starts[:, None, None]")
    assert (
        "`resets(rows)`"
        in studies.follow_nan(recurrence.load(written(zeroed.split("def resets")[0]), [70])).text
    )
    assert "stays" in studies.follow_nan(recurrence.load(written(zeroed), [70])).text


def test_an_edited_helper_is_the_one_that_is_timed_and_compared(handed):
    handed(profile="tiny")
    helpers = {"step": lambda y, x: y + x}

    def step(y, x):
        return (helpers["step"](y, x),) * 2

    contenders = {"sum": jnp.cumsum, "loop": lambda x: jax.lax.scan(step, 0.0, x)[1]}
    for is_right in (True, False):
        assert (wb.compare(contenders, np.ones(4)).fault["loop"] == "") == is_right
        assert wb.timing_curves("sums", contenders, lambda n: (np.ones(n),), [4], 1).agrees.all() == is_right
        helpers["step"] = lambda y, x: y - x


def test_a_module_beside_the_file_is_read_anew_and_from_its_own_folder(written, tmp_path):
    path = written(
        "from fading import fade\ndef step(y, x): return fade(y), y\nexample = lambda n: (8.0, np.ones(n))"
    )
    (tmp_path / "other").mkdir()
    for folder, factor in ((tmp_path, 0.5), (tmp_path, 0.2), (tmp_path / "other", 0.1), (tmp_path, 0.2)):
        (folder / "fading.py").write_text(f"RATE = {factor}\ndef fade(y): return RATE * y\n")
        (folder / "loop.py").write_text(path.read_text())
        mine = recurrence.load(folder / "loop.py")
        assert mine.loop(*mine.example(1))[0] == pytest.approx(8 * factor)
        assert rf"\mathrm{{RATE}} = {factor}" in document.markdown(account.elements(mine))
    del sys.modules["fading"]


def build_paper(folder):
    (folder / "main.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage[margin=0.75in,columnsep=0.25in]{geometry}"
        r"\usepackage{amsmath,graphicx}\begin{document}\input{derivation}"
        r"\IfFileExists{curves.pdf}{\begin{figure}\includegraphics{curves}\input{caption}\end{figure}}{}"
        r"\end{document}"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "main"], cwd=folder, capture_output=True)
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout.decode()[-2000:]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_example_and_odd_names_compile_within_a_column(written, tmp_path):
    odd = """
\u03b3, GAMMA, gamma, café, 价值 = 0.9, 0.8, 0.7, 0.6, 1e-7
def step(x_t, row):
    return jnp.maximum(\u03b3 * GAMMA * gamma * x_t, row["50% & $_#"] * café + 价值), {"a b": x_t}
def example(length): return 0.0, {"50% & $_#": np.ones(length)}
"""
    fragments = []
    for path in [*sorted(EXAMPLES.glob("*.py")), written(odd)]:
        mine = recurrence.load(path)
        blocks = (
            account.elements(mine) + account.operator(mine) + account.proof(mine, studies.prove(mine).details)
        )
        fragments.append(document.latex(blocks))
    assert r"\gamma" in fragments[0] and "$$" not in "".join(fragments) and r"\mathrm{GAMMA}" in fragments[-1]
    (tmp_path / "derivation.tex").write_text("\n".join(fragments), encoding="utf-8")
    build_paper(tmp_path)


def test_a_study_that_passes_and_then_one_that_fails(home, written, capsys):
    path, folder = written((EXAMPLES / "soft_stopping.py").read_text()), home / "build/studies/mine_paper"
    assert main(["study", str(path), *SHORT]) == 0
    said, page = " ".join(capsys.readouterr().out.split()), (home / "build/studies/mine.html").read_text()
    assert said.startswith("Passed: the loop in `mine.py`") and "With the gradient, " in said
    assert (
        page.index("A study of mine") < page.index('<div class="answer">') < page.index('<h2 id="The-loop"')
    )
    assert set(pd.read_csv(folder / "curves.csv")["computes"]) == {"values", "values and gradient"}
    assert not any(str(path.parent).encode() in file.read_bytes() for file in folder.iterdir())
    if shutil.which("pdflatex"):
        build_paper(folder)

    # The derived source is a file to study too, so an edit of its operator is checked.
    source = (folder / "parallel_scan.py").read_text()
    assert main(["study", str(folder / "parallel_scan.py"), "-o", str(home / "build/studies/mine.html")]) == 1
    assert "would replace" in capsys.readouterr().err
    (folder / "notes.txt").write_text("mine")
    assert main(["study", str(written(source.replace("shift1 + shift2", "shift1 - shift2"))), *SHORT]) == 1
    said, page = " ".join(capsys.readouterr().out.split()), (home / "build/studies/mine.html").read_text()
    assert said.startswith("Failed: the parallel scan of `mine.py`") and "not associative" in said
    assert '<div class="answer failed">' in page and "combine(x, combine(y, z)) =" in page
    assert "for lax.scan, serial." in page and str(path.parent) not in page
    assert not (folder / "parallel_scan.py").exists() and (folder / "notes.txt").exists()


def test_the_notebook_of_an_earlier_release_still_runs_and_is_warned_of(home, capsys):
    old = subprocess.run(
        ["git", "show", "d9843ad:notebooks/16_recurrence.ipynb"], cwd=places.shipped(), capture_output=True
    )
    if old.returncode:
        pytest.skip("this clone lacks the commit d9843ad")
    (home / "notebooks/16_recurrence.ipynb").write_bytes(old.stdout)
    assert main(["study", str(EXAMPLES / "max_backup.py"), *SHORT]) == 0
    assert "Move it out of notebooks/" in capsys.readouterr().err
