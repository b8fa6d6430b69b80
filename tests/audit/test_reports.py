"""What a report says is true, and following it mends the function."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

from audit.loops import EDITS, GAE, compiled, line, taking, whitened
from returnscan import reference
from returnscan.cli import main
from returnscan.testing import FAULTS, audit, faulty_gae

EVERYTHING = "rewards values next_values last_value terminated truncated gamma lam"
loop = compiled(GAE)


@pytest.mark.parametrize("name", FAULTS)
def test_an_example_is_small_and_round_and_both_its_answers_are_true(name):
    function = compiled(GAE, EDITS[name])
    fault = audit(function).faults[name]
    assert 2 <= len(fault.example["rewards"]) <= 4 and set(line(fault, "rewards")) <= {1, 2, 3, 4}
    assert line(fault, "your advantages") == pytest.approx(function(**fault.example)[0][:, 0])
    assert line(fault, "right advantages") == pytest.approx(loop(**fault.example)[0][:, 0])
    assert line(fault, "your advantages") != line(fault, "right advantages")


def test_an_example_for_a_function_of_one_shape_has_that_shape():
    function = compiled(GAE, EDITS["crosses_truncation"])
    [fault] = audit(function, shape=(50, 3)).faults.values()
    assert line(fault, r"row \(column 0\)") == [48, 49] and fault.example["rewards"].shape == (50, 3)
    assert line(fault, "your advantages") == pytest.approx(function(**fault.example)[0][48:, 0])


@pytest.mark.parametrize(
    ("estimator", "names"),
    [
        ("gae", "values next_values terminated truncated lam"),
        ("gae", "values next_values done truncated lam"),
        ("gae", "values next_values done terminated lam"),
        ("gae", "values next_values truncated lam"),
        ("gae", "values last_value starts last_start lam"),
        ("gae", "values last_value starts lam"),
        ("gae", "values last_value terminated truncated lam"),
        ("gae", "values terminated truncated lam"),
        ("gae", "values lam"),
        ("gae", "values last_value terminated truncated mask lam"),
        ("discounted_return", ""),
        ("discounted_return", "terminated truncated"),
        ("discounted_return", "last_value terminated truncated"),
        ("discounted_return", "last_value done"),
        ("discounted_return", "next_values terminated truncated"),
        ("lambda_return", "values last_value done lam"),
        ("n_step_return", "next_values terminated truncated n"),
        ("vtrace", "values next_values log_ratios terminated truncated lam"),
    ],
)
def test_the_corrected_lines_pass_the_audit(estimator, names):
    names, has_pair = f"rewards gamma {names}", estimator in ("gae", "vtrace")
    wrong = taking(names, lambda rewards, **_: (rewards + 1, rewards) if has_pair else rewards + 1)
    correction = audit(wrong, estimator=estimator, shape=(6, 3)).faults["unexplained"].correction
    if "must also take next_values" in correction:
        names += " next_values"

    def mended(**given):
        T = len(given["rewards"])
        given |= {"advantages": np.zeros((T, 3)), "returns": np.zeros((T, 3)), "np": np, "T": T}
        given["later"] = given["last_value"] if "starts at last_value" in correction else 0
        for steps in range(given.get("n", 1)):
            shorter = np.roll(given["returns"], -1, axis=0)
            code = correction if steps or "n" not in given else correction.replace("goes_on *", "0 *")
            code = compile(code, "correction", "exec")
            for t in reversed(range(T)):
                given |= {"t": t, "later": shorter[t]} if "n" in given else {"t": t}
                exec(code, given)
        return (given["advantages"], given["returns"]) if has_pair else given["returns"]

    assert audit(taking(names, mended), estimator=estimator, shape=(6, 3)).passed


def test_a_fault_without_a_name_gets_its_wrong_weights():
    [fault] = audit(compiled(GAE, ("gamma * next_value", "next_value"))).faults.values()
    assert (
        "In row 1 below, `next_values[1]`, which is also `last_value`, has the weight 1, and should have 0.5."
        in fault.account
    )


def test_returns_from_whitened_advantages_are_a_fault_in_the_returns():
    def mine(**given):
        advantages = whitened(loop(**given)[0])
        return advantages, advantages + given["values"]

    [fault] = audit(taking(EVERYTHING, mine)).faults.values()
    assert "the returns" in fault.account and "not whitened" in fault.correction


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("advantages, advantages + values", "advantages + values, advantages"), "gives the returns where"),
        (("truncated[t], next_values[t]", "truncated[t], values[t]"), "the step's own value"),
        (("(1 - terminated[t])", "(1 - (terminated[t] & ~truncated[t]))"), "also flagged as truncated"),
        (("(1 - terminated[t])", "(1 - terminated[t] * (t < T - 1))"), "only on the last row"),
    ],
)
def test_common_variations_get_an_account_of_their_own(edit, words):
    [fault] = audit(compiled(GAE, edit)).faults.values()
    assert words in fault.account


def test_returns_without_lam_fail_and_the_advantages_alone_pass():
    def mine(**given):
        return loop(**given)[0], loop(**given | {"lam": 1})[1]

    assert "audit the advantages alone" in audit(taking(EVERYTHING, mine)).faults["unexplained"].when
    assert audit(taking(EVERYTHING, lambda **given: mine(**given)[0])).passed


def test_next_step_autoreset_passes_once_the_function_takes_the_mask():
    def mine(rewards, values, last_value, terminated, truncated, gamma, lam):
        next_values = np.vstack([values[1:], last_value])
        return loop(rewards, values, next_values, last_value, terminated, truncated, gamma, lam)

    def with_mask(rewards, values, last_value, terminated, truncated, mask, gamma, lam):
        return mine(rewards, values, last_value, terminated, truncated, gamma, lam)

    def crossing(rewards, values, last_value, terminated, truncated, mask, gamma, lam):
        return mine(rewards, values, last_value, terminated, truncated & False, gamma, lam)

    assert "add a parameter `mask`" in audit(mine).faults["bootstraps_from_next_episode"].when
    assert audit(with_mask).passed and "wrong for padding" in audit(with_mask).notes[0]
    assert "reads_masked_rows" in audit(crossing).faults


def test_a_wrapper_that_keeps_its_own_settings_is_told_so():
    both = audit(taking(EVERYTHING, lambda **given: loop(**given | {"gamma": 0.99, "lam": 0.95})))
    assert "not change with `gamma`" in str(both.faults) and "not change with `lam`" in str(both.faults)
    [fault] = audit(taking(EVERYTHING, lambda **given: loop(**given | {"lam": 0.95}))).faults.values()
    assert "not change with `lam`" in fault.account and "`gamma`" not in fault.account


def test_rounding_behind_a_wider_type_is_suggested_and_the_narrow_type_passes():
    def narrow(**given):
        return loop(**given)[0].astype(np.float16)

    [fault] = audit(taking(EVERYTHING, lambda **given: narrow(**given).astype(np.float32))).faults.values()
    assert "may be rounding" in fault.account and "has the weight" not in fault.account
    assert audit(taking(EVERYTHING, narrow)).passed


@pytest.mark.parametrize("shape", [None, (2048, 2)])
def test_a_nan_is_reported_as_one(shape):
    def mine(rewards, done, gamma):
        weights = np.cumprod(np.vstack([done[0] * 0 + 1, gamma * ~done[:-1]]), axis=0, dtype=np.float32)
        return np.cumsum((rewards * weights)[::-1], axis=0)[::-1] / weights

    faults = audit(mine, estimator="discounted_return", shape=shape).faults
    assert "mixes_columns" not in faults and "gives NaN" in faults["unexplained"].account


right = reference.discounted_return


def one_sequence(rewards, done, gamma):
    returns, total = [], 0
    for reward, ended in zip(rewards[::-1], done[::-1], strict=True):
        total = reward + (0 if ended else gamma * total)
        returns.insert(0, total)
    return returns


@pytest.mark.parametrize(
    ("function", "outcome", "remedy"),
    [
        (one_sequence, "It raised ValueError: The truth value", {"shape": (None,)}),
        (lambda rewards, gamma: right(rewards.reshape(8, 2), gamma=gamma), "reshape", {"shape": (8, 2)}),
        (lambda rewards, gamma: right(rewards, gamma=gamma).squeeze(), "(2,), and should give", None),
        (lambda rewards, gamma: None, "It gave None", None),
        (lambda rewards, gamma: {"returns": rewards}, "It gave an object of type dict", None),
        (lambda rewards, gamma: (rewards, rewards[1:]), "a tuple of an array of shape (2, 1) and", None),
    ],
)
def test_an_error_or_another_shape_is_reported_with_its_input(function, outcome, remedy):
    [fault] = audit(function, estimator="discounted_return").faults.values()
    assert outcome in fault.table and fault.example["rewards"].size <= 4 and "rewards" in fault.table
    assert remedy is None or audit(function, estimator="discounted_return", **remedy).passed


def test_time_along_the_other_axis_is_suggested():
    def mine(rewards, gamma):
        return reference.discounted_return(rewards, gamma=gamma, axis=1)

    assert "`axis=1`" in audit(mine, estimator="discounted_return").faults["mixes_columns"].when
    assert audit(mine, estimator="discounted_return", axis=1).passed


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda rewards, values, dones, gamma, lam: 0, {}, TypeError, "'dones'.*terminated, truncated, done"),
        (lambda rewards, /, values, gamma, lam: 0, {}, TypeError, "'rewards'.*only by position"),
        (lambda rewards, values: 0, {}, TypeError, "must also take gamma and lam"),
        (np.zeros(3), {}, TypeError, "the function itself"),
        (loop, {"estimator": "GAE"}, ValueError, "'GAE'.*'gae'"),
        (loop, {"axis": 2}, ValueError, "axis is 2"),
        (loop, {"shape": (0, 3)}, ValueError, r"shape is \(0, 3\)"),
        (loop, {"shape": 5}, ValueError, "shape is 5"),
    ],
)
def test_bad_input_names_its_cause(function, options, error, message):
    with pytest.raises(error, match=message):
        audit(function, **options)


def test_faulty_gae_plants_what_the_loop_does_and_refuses_bad_input():
    given = audit(compiled(GAE, EDITS["crosses_truncation"])).faults["crosses_truncation"].example
    wanted = compiled(GAE, EDITS["crosses_truncation"])(**given)[0][:, 0]
    flat = {name: x[:, 0] if np.ndim(x) else x for name, x in given.items() if name != "last_value"}
    assert faulty_gae("crosses_truncation")(**flat) == pytest.approx(wanted)
    with pytest.raises(ValueError, match="no fault 'crosses'"):
        faulty_gae("crosses")
    with pytest.raises(ValueError, match=r"values \(3,\)"):
        faulty_gae()(**flat | {"values": np.zeros(3)})


def test_a_report_gives_its_verdict_first_and_its_limits_last():
    report = audit(compiled(GAE, EDITS["wrong_decay"]))
    assert report._repr_markdown_().startswith("> FAILED") and not report and audit(loop)
    assert str(report).startswith("FAILED: `mine`") and str(audit(loop)).startswith("PASSED: `mine`")
    assert "weight 0.32" in report.faults["wrong_decay"].account
    assert "cannot see faults in the code that collects" in report.coverage


def test_a_failing_test_prints_the_whole_report(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        textwrap.dedent("""
            from returnscan.testing import audit, faulty_gae

            def test_mine():
                assert audit(faulty_gae("wrong_decay")).passed
        """)
    )
    run = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 1 and str(audit(faulty_gae("wrong_decay"))) in run.stdout


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    header = (
        "import argparse\nimport numpy as np\nargparse.ArgumentParser().parse_args()\nother = lambda x: x\n"
    )
    (tmp_path / "right one.py").write_text(header + GAE, encoding="utf-8-sig")
    (tmp_path / "wrong.py").write_text(header + GAE.replace(*EDITS["wrong_decay"]))
    (tmp_path / "broken.py").write_text("\n1 / 0")

    for arguments, status, words in [
        (["right one.py:mine", "--shape", "8,None"], 0, "PASSED"),
        (["wrong.py:mine"], 1, "wrong_decay"),
        (["wrong.py"], 1, "error: 'wrong.py' does not name a function"),
        (["absent.py:mine"], 1, "error: there is no file absent.py"),
        (["wrong.py:yours"], 1, "error: wrong.py defines no function yours"),
        (["wrong.py:other"], 1, "error: audit cannot supply the parameter 'x'"),
        (["broken.py:mine"], 1, "error: broken.py, line 2: running it raised ZeroDivisionError"),
    ]:
        assert main(["audit", *arguments]) == status
        assert words in "".join(capsys.readouterr())
