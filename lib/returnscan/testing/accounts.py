"""What a report says about each fault and each convention."""

from collections.abc import Sequence
from typing import NamedTuple

from returnscan.testing import corrections
from returnscan.testing.comparison import Whitening
from returnscan.testing.subject import WITH_ADVANTAGES, Subject


class Account(NamedTuple):
    does: str
    when: str
    correction: str  # lines of code, with fields for the parts of the recurrence
    name: str = ""  # the fault's public name, where that is not its key below


_FAULTS = {
    "bootstraps_at_termination": Account(
        "It adds a next value on a terminated step{where}. Nothing follows a termination, so it should add "
        "none.",
        "It matters whenever an episode terminates, and most where the critic's value is then far from 0.",
        "{bootstrap}",
    ),
    "crosses_termination": Account(
        "It lets the next episode's rows into the sum of a terminated step{where}. The sum should stop "
        "there.",
        "It matters whenever an episode terminates before the last row, and most when episodes are short.",
        "{sum}",
    ),
    "crosses_truncation": Account(
        "It lets the next episode's rows into the sum of a truncated step. The sum should stop there, and "
        "keep only the value of the state at which time ran out.",
        "It matters whenever a time limit falls before the last row.",
        "{sum}",
    ),
    "no_bootstrap_at_truncation": Account(
        "It treats a time limit as a termination{where}. The task would have gone on, so a truncated step "
        "should add the value of the state at which time ran out.",
        "It matters at every time limit, and most in tasks that end in no other way.",
        "{bootstrap}",
    ),
    "bootstraps_from_next_episode": Account(
        "It bootstraps a truncated step from the first state of the next episode{where}. It should use the "
        "value of the state at which time ran out.",
        "It matters at every time limit.",
        "{bootstrap}",
    ),
    "no_bootstrap_at_last_row": Account(
        "It drops the value after the last row{where}. The episode goes on after the rollout, so the last "
        "row should add that value unless it is terminated.",
        "It matters in every rollout that stops in the middle of an episode, and most in short rollouts.",
        "{bootstrap}",
    ),
    "flags_shifted": Account(
        "It reads its flags one row {direction}{where}. Row t should be cut off from row t + 1 if, and "
        "only if, step t ended its episode.",
        "It matters at every episode's end. The usual cause is a mix-up between flags that mark an episode's "
        "last row and flags that mark its first.",
        "{recurrence}",
    ),
    "wrong_decay": Account(
        "It gives the next row the weight {decay} in the example below, where the definition gives it "
        "{right_decay}.",
        "It matters on every row that is not the last of its episode.",
        "{sum}",
    ),
    "reads_masked_rows": Account(
        "It lets the numbers on a masked row into the result of an unmasked row. It should pass over "
        "masked rows.",
        "It matters where a masked row follows a row with no end flag, as with padding or tool tokens, and "
        "wherever the numbers on masked rows enter a mean or a variance. If your `mask` means 1 - done, take "
        "`done` instead: here `mask` is false on rows that are not there.",
        "# Skip each t where mask[t] is false. Below, t + 1 is the next unmasked row.\n{recurrence}",
    ),
    "mixes_columns": Account(
        "It lets one column into another's result. Each column is an environment of its own.",
        "It matters whenever there is more than one column. Look for a flatten, a transpose, or `any` over "
        "a row. If its time axis is the second, audit it with `axis=1`.",
        "# Each of these is a whole row, with one entry for each column.\n{recurrence}",
    ),
    "changes_inputs": Account(
        "It writes into {names}. It should leave its arguments as they are.",
        "It matters if that array is read again, such as to compute the targets afresh in a later epoch.",
        "# Do this first. For a tensor, it is .clone().\n{copies}",
    ),
    "bootstraps_twice": Account(
        "On a truncated step it adds the value of the next episode's first state, as well as that of the "
        "state at which time ran out. It should add only the second.",
        "It matters at every time limit. If you add the bootstrap to the reward, then treat that step as "
        "terminated. Otherwise leave the reward as it is.",
        "{bootstrap}",
        "bootstraps_from_next_episode",
    ),
    "bootstraps_from_own_value": Account(
        "It bootstraps a truncated step from the step's own value, `values[t]`. That is an approximation "
        "of the value of the state at which time ran out, which it should use.",
        "It matters at a time limit, by as much as the value changes in one step.",
        "{bootstrap}",
        "unexplained",
    ),
    "returns_first": Account(
        "It gives the returns where the advantages are expected.",
        "This may be only in your wrapper, which should give the advantages, or the pair in this order.",
        "return advantages, returns",
        "unexplained",
    ),
    "returns_without_lam": Account(
        "Its second result is computed as if `lam` were 1. By the definition, the returns use the same "
        "`lam`.",
        "Some trainers fit their critic to such returns on purpose. If yours does, audit the advantages "
        "alone.",
        "{returns}",
        "unexplained",
    ),
    "varies": Account(
        "It gave different results for the same rollout, so nothing else could be checked.",
        "Look for a running sum, an average or a buffer that outlives the call, and make it afresh each "
        "time.",
        "",
        "unexplained",
    ),
    "no_result": Account("It gives no result that can be checked.", "", "", "unexplained"),
    "unexplained": Account("It differs from the definition in a way that has no name here.", "", "{all}"),
}

WHERE = {
    "all": "",
    "last": ", though only on the last row",
    "not_last": ", except on the last row",
    "truncated": ", though only if the step is also flagged as truncated",
    "not_truncated": ", unless the step is flagged as truncated",
    "sum": " when it cuts the sum",
    "bootstrap": " when it drops the next value",
}
WHEN_ONLY = {
    "last": "It matters when an episode ends in this way on the rollout's last row.",
    "truncated": "It matters when an episode terminates on the very step at which its time runs out.",
}
ONLY_RETURNS = "Only its second result, the returns, is wrong in this way."
NOT_FINITE = "It gives NaN or infinity, so look for a division by a discount that is 0 or has underflowed."
PERHAPS_ROUNDING = (
    "Its errors are small. If a step of it is in float16 or bfloat16, they may be rounding: compute in "
    "float32, or give the result in that narrow type."
)
IGNORES = "Its results do not change with `{name}`. Check that your wrapper passes it on."
_IF_RESET_FOLLOWS = (
    " The exception is an environment that resets on the following step, as Gymnasium's vector environments "
    "do by default, for there the next row does hold the right value. In that case add a parameter `mask`, "
    "which the function need not read, and the audit will lay out its rollouts in that way."
)
HOW_IT_IS_CALLED = (
    "The inputs are NumPy arrays of shape [T, B], in float64 and bool; convert them in your wrapper if "
    "need be. For [B, T], pass `axis=1`. If the function takes only one shape, pass it, as in "
    "`shape=(128, 4)`. For one sequence of any length, pass `shape=(None,)`."
)

_ENDS_EPISODE = (
    "A masked row ends its episode. That is right for padding, but a gap inside an episode, such as a tool's "
    "tokens, cuts the rows before it off from later rewards."
)
NOTES = {
    "masked_rows_are_steps": "Masked rows are kept as steps with a reward and a value of 0. A gap inside an "
    "episode therefore discounts what follows it, where returnscan would pass over it.",
    "masked_rows_terminate": _ENDS_EPISODE,
    "masked_rows_truncate": _ENDS_EPISODE,
    "drops_truncated_steps": "A truncated step gets an advantage of 0, and the step before it bootstraps "
    "from its value. That is a sound way to do without the value at which time ran out.",
    "advantages_without_lam": "The advantages look ahead to the next row's V-trace return at full weight, "
    "as in the IMPALA paper. returnscan weights it by `lam`, as rlax does.",
    "no_flags": "It takes no flag for an episode's end or a time limit, so each column was one episode.",
    "no_time_limits": "It has no way to tell a time limit from a termination, so no episode was cut short. "
    "If your task has a time limit, add `gamma` times the final state's value to that step's reward before "
    "this call.",
    "no_last_start": "It takes `starts` but not `last_start`, so no episode terminated on the last row.",
    "no_last_value": "It takes neither `next_values` nor `last_value`, so it was expected to bootstrap "
    "from 0. It therefore treats a time limit, and the end of the rollout, as a termination.",
    "only_reset_rows": "It is right where masked rows come only straight after an episode's end, as under "
    "next-step autoreset, and you must leave those rows out of the loss. It is wrong for padding or a gap "
    "that follows a row with no end flag, since it does not pass over masked rows.",
    "nan_crosses_episodes": "A NaN crosses into earlier episodes, because the function ends an episode "
    "by multiplying by 0.",
    "nan_leaves_masked_rows": "A NaN on a masked row reaches unmasked rows, so padding must be finite.",
    "narrow_type": "It gives {type}, which has only two or three digits. A small fault, or one that shows "
    "only on long episodes, cannot be told from rounding. Compute in float32 to have those checked.",
    "not_float64": "It gives float64, but agrees with the definition only as closely as float32 would.",
}


def is_fault(kind: str) -> bool:
    return kind in _FAULTS


def account(kind: str, subject: Subject, **details: str) -> Account:
    does, when, correction, name = _FAULTS[kind]
    if kind == "bootstraps_from_next_episode" and "mask" not in subject.takes:
        when += _IF_RESET_FOLLOWS
    correction = correction.format(**corrections.parts(subject), **details)
    return Account(does.format(**details), when, correction, name or kind)


def on_whitening(estimator: str, whitenings: Sequence[Whitening | None]) -> list[str]:
    names = ("advantages", "returns") if estimator in WITH_ADVANTAGES else ("returns",)
    return [
        f"The {name} are {'whitened' if whitening.scaled else 'centred on 0'}"
        f"{' in each column' if whitening.each_column else ''}. They were compared with that undone."
        + (
            " Masked rows count in that, so the amount of padding changes them."
            if whitening.counts_masked
            else ""
        )
        for name, whitening in zip(names, whitenings, strict=False)
        if whitening
    ]


def when_unexplained(shown_by: Sequence[str], tried: int) -> str:
    kinds = list(dict.fromkeys(shown_by))
    if len(kinds) > 4:
        return f"The fault appeared in {len(shown_by)} of the {tried} kinds of rollout that were tried."
    return f"The fault appeared only with {', and with '.join(kinds)}."
