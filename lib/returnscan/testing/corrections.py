"""The right recurrence as lines of code, in the names that a function takes."""

from collections.abc import Set

from returnscan.testing import rollouts
from returnscan.testing.subject import WITH_ADVANTAGES, Subject


def parts(subject: Subject) -> dict[str, str]:
    """The lines for the bootstrap, for the sum, for both, for the returns, and all of them."""
    takes, estimator = subject.takes, subject.estimator
    ended, terminated = _flags(takes)
    lines, bootstrap = _bootstrap(takes, ended, terminated)
    lam = "lam * " if "lam" in takes and estimator != "discounted_return" else ""
    start = "# t runs backward, and `later` starts at {}."

    if estimator in WITH_ADVANTAGES:
        value = [*lines, f"delta = rewards[t] + gamma * {bootstrap} - values[t]"]
        step = f"delta + gamma * {lam}{_unless(ended)}later"
        if estimator == "vtrace":
            step = f"np.minimum(1, np.exp(log_ratios[t])) * ({step})"
        total = [start.format(0), f"advantages[t] = later = {step}"]
        both = value + total
    elif estimator == "discounted_return" and bootstrap != f"{_unless(terminated)}next_values[t]":
        first = "last_value" if "last_value" in takes else 0
        step = f"rewards[t] + gamma * {_unless(ended)}later"
        value = total = both = [start.format(first), f"returns[t] = later = {step}"]
    else:
        step = f"rewards[t] + gamma * (bootstrap + {lam}goes_on * (later - bootstrap))"
        value = total = both = [*lines, f"bootstrap = {bootstrap}", f"goes_on = {_unless(ended)}(t < T - 1)"]
        if estimator == "n_step_return":
            both += ["# `later` is the next row's return over n - 1 steps, and for n = 1 goes_on is 0."]
            both += [f"returns[t] = {step}"]
        else:
            both += [start.format(0), f"returns[t] = later = {step}"]

    returns = ["returns[t] = advantages[t] + values[t]  # not whitened"] if subject.outputs == 2 else []
    found = {"bootstrap": value, "sum": total, "recurrence": both, "returns": returns, "all": both + returns}
    return {name: "\n".join(lines) for name, lines in found.items()}


def _unless(flag: str) -> str:
    return f"(1 - {flag}) * " if flag else ""


def _flags(takes: Set[str]) -> tuple[str, str]:
    """Whether step t ended its episode, and whether it terminated it. Each is empty if that never happens."""
    given = [f"{name}[t]" for name in ("terminated", "truncated") if name in takes]
    if "done" in takes:
        ended = "done[t]"
    elif "starts" in takes:
        after_last = "last_start" if "last_start" in takes else "False"
        ended = f"(starts[t + 1] if t < T - 1 else {after_last})"
    else:
        ended = f"({' | '.join(given)})" if len(given) == 2 else "".join(given)
    if "terminated" in takes:
        return ended, "terminated[t]"
    if "truncated" in takes:
        return ended, f"({ended} & ~truncated[t])" if takes & {"done", "starts"} else ""
    return ended, ended


def _bootstrap(takes: Set[str], ended: str, terminated: str) -> tuple[list[str], str]:
    """The value that step t adds, and any lines that must come before it."""
    if "next_values" in takes:
        return [], f"{_unless(terminated)}next_values[t]"
    if "last_value" in takes and ended != terminated and not rollouts.has_reset_rows(takes):
        remark = "# The function must also take next_values: the value after each step, before any reset."
        return [remark], f"{_unless(terminated)}next_values[t]"
    within, after_last = (
        "values[t + 1]" if "values" in takes else 0,
        "last_value" if "last_value" in takes else 0,
    )
    lines = [f"next_value = {within} if t < T - 1 else {after_last}"]
    if rollouts.has_reset_rows(takes):
        lines.insert(
            0, "# A truncated step takes the value on the very next row, although that row is masked."
        )
    return lines, f"{_unless(terminated if 'last_value' in takes else ended)}next_value"
