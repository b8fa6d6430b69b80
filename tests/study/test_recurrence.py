"""A reader's file: its formulas, its comparison with the loop, and its faults."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy

from problems import assert_close
from returnscan import reference
from returnscan import workbook as wb
from returnscan.workbook import formulas, recurrence
from returnscan.workbook.context import places

pytestmark = pytest.mark.standard_promotion

EXAMPLES = places.shipped() / "data" / "recurrences"
EXAMPLE = "def example(length): return 0.5, np.sin(np.arange(length))\n"
SUM = "def step(y, x): return y + x, y\n"


def test_the_gae_example_is_gae_in_its_own_names():
    mine = recurrence.load(EXAMPLES / "gae.py")
    (_, last), (rewards, values, dones) = given = mine.example(40)
    want = reference.gae(rewards, values, last_value=last, gamma=0.99, lam=0.95, terminated=dones)
    assert_close(jax.jit(mine.scan)(*given)[1], want.advantages)

    gamma, lam, done, reward, value, following = sympy.symbols("GAMMA LAM done reward value next_value")
    b = reward + gamma * following * (1 - done) - value
    assert list(formulas.derive(mine).items()) == [
        ("next_value", {"next": value}),
        ("gae", {"a": gamma * lam * (1 - done), "b": b, "cut": None}),
    ]
    assert mine.namespace["GAMMA"] == 0.99


@pytest.mark.parametrize("name", ["matrix", "max_backup"])
def test_an_example_that_is_not_affine_is_proved_and_is_its_loop(name):
    mine = recurrence.load(EXAMPLES / f"{name}.py")
    init, rows = mine.example(70)
    assert mine.carry_in == "element[1]" and f"of {name}.py" in mine.obstacle and rows[-1].any()
    assert wb.check_associativity(mine.combine, mine.elements(rows)).verdict == "proved"
    init = 10 + init  # large enough to be the maximum
    assert_close(jax.jit(lambda: mine.scan(init, rows, "chunked"))(), mine.loop(init, rows))


def test_names_come_from_keys_variables_defaults_and_a_configuration(written):
    source = """
config, LIMIT = {"decay": 0.5}, 2.0
@jax.jit
def fade(y): return config["decay"] * y
def step(carry, row, scale=3.0):
    total, = carry
    assert LIMIT > 1
    return (jax.lax.cond(row["end"], lambda: 0.0, lambda: fade(total)) + scale * LIMIT * row["r"],), total
def example(length): return (0.0,), {"r": np.ones(length), "end": np.arange(length) % 2 == 0}
"""
    mine = recurrence.load(written(source))
    [(name, parts)] = formulas.derive(mine).items()
    scale, r, end = sympy.symbols("scale r end")
    assert (name, parts["b"], parts["cut"]) == ("total", 2 * scale * r, end)
    assert sympy.Symbol("decay") in parts["a"].free_symbols
    assert mine.loop(*mine.example(2))[0][0] == 9  # no stand-in has stayed behind


@pytest.mark.parametrize(
    ("old", "new", "crosses"),
    [
        ("", "", True),
        ("(1 - done) * gae", "jax.numpy.where(done, 0, gae)", True),  # it still gets across in next_value
        (
            "    delta =",
            "    gae, next_value = (jax.numpy.where(done, 0, y) for y in carry)\n    delta =",
            False,
        ),
    ],
)
def test_whether_a_nan_crosses_a_cut(written, only_serial, old, new, crosses):
    mine = recurrence.load(written((EXAMPLES / "gae.py").read_text().replace(old, new)))
    assert mine.nan_crosses(30) == {"lax.scan": crosses, "serial": crosses}


def test_a_loop_without_cuts_is_not_said_to_contain_a_nan(written):
    assert recurrence.load(written(SUM + EXAMPLE)).nan_crosses(8) == {}


def test_compare_tells_wrong_values_from_wrong_gradients():
    x = np.linspace(1, 2, 5, dtype=np.float32)
    found = wb.compare(
        {
            "square": lambda x, flags: x * x,
            "same": lambda x, flags: jnp.exp(2 * jnp.log(x)) + flags - jax.lax.stop_gradient(flags),
            "off": lambda x, flags: (x * x).at[3].add(0.04),
            "stopped": lambda x, flags: x * jax.lax.stop_gradient(x),
        },
        x,
        (x > 1.5).astype(np.float32),
    )
    assert found.loc["same", ["values", "gradients"]].max() < 1e-14 and found.fault["same"] == ""
    assert found.loc["off", "values"] == pytest.approx(0.01) and "row 3" in found.fault["off"]
    assert found.loc["stopped"].tolist() == [0, pytest.approx(0.5), "the gradients differ"]


def test_timing_curves_mark_a_contender_with_another_result(handed):
    handed(profile="tiny")
    contenders = {"sum": jnp.cumsum, "again": lambda x: jnp.cumsum(x), "wrong": jnp.cumprod}
    samples = wb.timing_curves("sums", contenders, lambda length: (np.ones(length),), [1, 4], repeats=1)
    assert samples.loc[~samples.agrees, ["method", "length"]].values.tolist() == [["wrong", 4]]
    assert len(samples) == 6 and wb.output("figures/sums.png").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (EXAMPLE, r"mine.py defines no function `step\(carry, row\)`"),
        (SUM, r"no function `example\(length\)`"),
        (SUM + EXAMPLE + "def combine(x, y): return x", r"no function `elements\(rows\)`"),
        (SUM + EXAMPLE + "reverse = 'yes'", "`reverse` must be True or False"),
        ("def step(:", "mine.py: running it raised SyntaxError: .*line 2"),
        ("raise SystemExit(2)", "mine.py, line 2: running it raised SystemExit"),
        (EXAMPLE + "def step(y, x): return z", "line 3: step raised NameError: name 'z' is not defined"),
        (EXAMPLE + "def step(y, x): return (y if x else 0), y", "line 3: step raised TracerBoolConversion"),
        (EXAMPLE + "def step(y, x): return y", "step raised TypeError: .*must be a pair"),
        (SUM + "def example(length): return np.ones(length)", r"must return the pair \(init, rows\)"),
        (SUM + "def example(length): return 0, np.ones(5)", r"23 rows in each array.*\[\(5,\)\]"),
        (EXAMPLE + "def step(y, x): return y * y, y", "`mul` on line 3 of mine.py .*define `elements"),
        (SUM + EXAMPLE + "elements = jnp.isnan; combine = jnp.add", "must hold a carry for each row"),
        (SUM + EXAMPLE + "elements = jnp.abs\ndef combine(x): pass", "combine raised TypeError"),
    ],
)
def test_a_faulty_file_gets_one_line(written, tmp_path, source, message):
    with pytest.raises(ValueError, match=message) as raised:
        recurrence.load(written(source))
    assert "\n" not in str(raised.value) and str(tmp_path) not in str(raised.value)


def test_a_file_is_found_as_the_file_browser_shows_it(home, monkeypatch):
    (home / "data/mine.csv").touch()
    monkeypatch.chdir(home / "notebooks")
    assert wb.locate("data/mine.csv").samefile(wb.locate("../data/mine.csv"))
    with pytest.raises(ValueError, match=r"data/other\.csv does not exist"):
        wb.locate("data/other.csv")
