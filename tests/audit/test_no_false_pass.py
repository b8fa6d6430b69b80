"""Wrong functions fail, and their faults get the right names."""

import ast
import itertools
import random

import numpy as np
import pytest

from audit.loops import EDITS, GAE, compiled, line, taking, whitened
from returnscan import reference
from returnscan.testing import FAULTS, audit, faulty_gae

EVERYTHING = "rewards values next_values last_value terminated truncated gamma lam"
loop = compiled(GAE)


@pytest.mark.parametrize("shape", [None, (None, 1), (64, 3), (2, 2)])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("name", EDITS)
def test_each_fault_is_named(name, whiten, shape):
    edits = [EDITS[name], *[("return advantages,", "return (advantages - advantages.mean()),")] * whiten]
    is_possible = not (name == "mixes_columns" and shape == (None, 1))
    expected = "unexplained" if (name, shape) == ("wrong_decay", (2, 2)) else name
    assert list(audit(compiled(GAE, *edits), shape=shape).faults) == [expected] * is_possible


EXCLUSIVE = {"no_bootstrap_at_truncation", "bootstraps_from_next_episode"}


@pytest.mark.parametrize("names", list(itertools.combinations(EDITS, 2)), ids="+".join)
def test_two_faults_together_are_both_named(names):
    names = set(names)
    if names != EXCLUSIVE:
        assert set(audit(compiled(GAE, *map(EDITS.get, sorted(names)))).faults) == names
    else:
        edit = "truncated[t], next_values[t]", "truncated[t] & (t == T - 1), 0"
        assert set(audit(compiled(GAE, edit)).faults) == names


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found_under_whitening(name):
    def mine(**given):
        return whitened(faulty_gae(name)(**given))

    assert list(audit(taking(EVERYTHING.replace("last_value", ""), mine)).faults) == [name]


def test_a_loop_that_ignores_its_flags_has_four_faults():
    def mine(rewards, values, last_value, terminated, truncated, gamma, lam):
        return reference.gae(rewards, values, last_value=last_value, gamma=gamma, lam=lam)

    crossings = {"crosses_termination", "crosses_truncation"}
    assert set(audit(mine).faults) == {
        "bootstraps_at_termination",
        "bootstraps_from_next_episode",
        *crossings,
    }


def test_a_bootstrap_in_the_reward_without_a_cut_has_two_faults():
    def mine(rewards, values, next_values, last_value, terminated, truncated, gamma, lam):
        rewards = rewards + gamma * next_values * (truncated & ~terminated)
        return reference.gae(
            rewards, values, last_value=last_value, terminated=terminated, gamma=gamma, lam=lam
        )

    assert set(audit(mine).faults) == {"crosses_truncation", "bootstraps_from_next_episode"}


@pytest.mark.parametrize(
    ("direction", "ends"),
    [
        ("late", lambda done, starts: starts),
        ("late", lambda done, starts: np.vstack([np.zeros_like(done[0]), done[:-1]])),
        ("early", lambda done, starts: np.roll(done, -1, axis=0)),
        ("early", lambda done, starts: np.vstack([done[1:], done[-1]])),
        ("early", lambda done, starts: np.vstack([done[1:], np.zeros_like(done[0])])),
    ],
)
@pytest.mark.parametrize("shape", [None, (32, 8), (33, 8), (200, 8)])
def test_the_direction_of_a_shift_is_named(direction, ends, shape):
    def mine(rewards, values, last_value, done, starts, gamma, lam):
        flags = ends(done, starts)
        return reference.gae(rewards, values, last_value=last_value, terminated=flags, gamma=gamma, lam=lam)

    [fault] = audit(mine, shape=shape).faults.values()
    assert fault.name == "flags_shifted" and f"one row {direction}." in fault.account


@pytest.mark.parametrize("estimator", ["discounted_return", "lambda_return", "n_step_return", "vtrace"])
def test_faults_are_named_in_the_other_estimators(estimator):
    extra = {"lambda_return": "lam", "n_step_return": "n", "vtrace": "values log_ratios"}.get(estimator, "")

    def faults(change):
        def mine(**given):
            return getattr(reference, estimator)(**given | change(**given))

        names = f"rewards next_values terminated truncated mask gamma {extra}"
        return list(audit(taking(names, mine), estimator=estimator).faults)

    assert faults(lambda terminated, truncated, **_: {"terminated": terminated | truncated}) == [
        "no_bootstrap_at_truncation"
    ]
    assert faults(lambda **_: {"truncated": None}) == ["crosses_truncation"]
    assert faults(lambda **_: {"mask": None}) == ["reads_masked_rows"]
    if estimator == "n_step_return":
        assert faults(lambda n, **_: {"n": n + 1}) == ["unexplained"]
    if estimator == "vtrace":
        assert faults(lambda **_: {"c_clip": 2}) == faults(lambda **_: {"pg_clip": np.inf}) == ["unexplained"]


def test_masked_rows_in_the_mean_of_a_whitening_are_a_fault():
    def mine(rewards, values, next_values, terminated, mask, gamma, lam):
        right = reference.gae(
            rewards, values, next_values=next_values, terminated=terminated, mask=mask, gamma=gamma, lam=lam
        )
        return whitened(np.where(mask, right.advantages, rewards - values))

    [fault] = audit(mine).faults.values()
    assert fault.name == "reads_masked_rows"
    assert abs(line(fault, "your results")[0] - line(fault, "with other masked numbers")[0]) > 0.01


RARE = {
    "first row": ("reversed(range(T))", "range(T - 1, 0, -1)"),
    "flag on the first row": (
        "ended = terminated[t] | truncated[t]",
        "ended = (terminated | truncated)[t] & (t > 0)",
    ),
    "adjacent ends": ("(1 - ended)", "(1 - (ended & ~terminated[min(t + 1, T - 1)]))"),
    "both flags": ("(1 - ended)", "(1.0 - terminated[t] - truncated[t])"),
    "one row": ("return advantages,", "return advantages * (T > 1),"),
    "one column": ("return advantages,", "return advantages * (rewards.shape[1] > 1),"),
    "square": ("return advantages,", "return advantages.T if len({*rewards.shape}) == 1 else advantages,"),
    "chunks of 1024": ("(1 - ended)", "(1 - ended) * (t % 1024 != 1023)"),
    "whole chunks": ("return advantages,", "return advantages * (T % 512 > 0),"),
    "underflow": (
        "return advantages,",
        "return advantages * np.float32(gamma) ** T / np.float32(gamma) ** T,",
    ),
    "lam of 0": ("gamma * lam", "gamma * (lam or 0.95)"),
    "gamma of 1": ("    T = ", "    gamma = min(gamma, 0.9999)\n    T = "),
    "clipped": ("advantages[t] = later", "advantages[t] = np.clip(later, -2000, 2000)"),
    "rounded": ("advantages[t] = later", "advantages[t] = later.round(5)"),
    "zero as padding": ("advantages[t] = later", "advantages[t] = later * (values[t] != 0)"),
    "scaled": ("return advantages,", "return (1 + 1e-4) * advantages,"),
    "negated": ("return advantages,", "return (advantages.mean() - advantages) / advantages.std(),"),
    "not a number": ("return advantages,", "return advantages * np.nan,"),
    "returns": ("advantages + values", "advantages + next_values"),
}


@pytest.mark.parametrize("edit", RARE.values(), ids=RARE)
def test_a_fault_without_a_name_fails(edit):
    faults = audit(compiled(GAE, edit)).faults
    assert "unexplained" in faults or "mixes_columns" in faults


def test_a_sum_that_is_cut_off_shows_on_the_shortest_long_episode():
    def mine(rewards, gamma):
        return np.convolve(rewards[::-1], gamma ** np.arange(256))[: len(rewards)][::-1]

    [fault] = audit(mine, estimator="discounted_return", shape=(None,)).faults.values()
    assert fault.name == "unexplained" and "hundreds of rows" in fault.when
    assert 257 <= len(fault.example["rewards"]) < 265 and line(fault, "your returns") != line(
        fault, "right returns"
    )


def test_a_sum_that_outlives_the_call_is_reported():
    kept = [0.0]

    def mine(rewards, gamma):
        kept[0] = rewards.mean() + kept[0]
        return reference.discounted_return(rewards, gamma=gamma, last_value=kept[0])

    assert "different results" in audit(mine, estimator="discounted_return").faults["unexplained"].account


def mutant(rng):
    """The loop with one or two random changes to a name, a number or an operator."""
    tree = ast.parse(GAE)
    families = [
        ["rewards", "values", "next_values"],
        ["terminated", "truncated"],
        ["gamma", "lam"],
        ["t", "0"],
    ]
    operators = [[ast.Add, ast.Sub, ast.Mult], [ast.BitOr, ast.BitAnd, ast.BitXor]]
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Constant | ast.BinOp)]
    for node in rng.sample(nodes, rng.choice([1, 1, 2])):
        if isinstance(node, ast.Constant):
            node.value = rng.choice([0, 1, 2, 0.999])
        elif isinstance(node, ast.BinOp):
            node.op = rng.choice(next(family for family in operators if type(node.op) in family))()
        elif isinstance(node.ctx, ast.Load):
            node.id = rng.choice(next((family for family in families if node.id in family), [node.id]))
    return ast.unparse(tree)


def equals_the_reference(function):
    """Judged on rollouts that this test makes for itself."""
    rng = np.random.default_rng(7)
    for rows in 1, 2, 3, 17:
        rewards, values, final = rng.normal(size=(3, rows, 60))
        terminated, truncated = rng.random((2, rows, 60)) < 0.3
        last_value = rng.normal(size=60)
        next_values = np.where(terminated | truncated, final, np.vstack([values[1:], last_value]))
        given = {"next_values": next_values, "terminated": terminated, "truncated": truncated}
        right = reference.gae(rewards, values, **given, gamma=0.85, lam=0.55)
        try:
            got = function(rewards, values, last_value=last_value, **given, gamma=0.85, lam=0.55)
            np.testing.assert_allclose(np.array(got), np.array(right), atol=1e-9)
        except Exception:
            return False
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::SyntaxWarning")
def test_random_mutants_pass_exactly_if_they_equal_the_reference():
    rng = random.Random(0)
    verdicts = []
    for source in list(dict.fromkeys(mutant(rng) for _ in range(400)))[:40]:
        verdicts.append(not audit(compiled(source)).faults)
        assert verdicts[-1] == equals_the_reference(compiled(source)), source
    assert 2 <= sum(verdicts) <= 20
