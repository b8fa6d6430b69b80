"""One reading of a table: its columns, its episodes and its tape, under one set of choices."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from returnscan.trajectories import cells, episodes, evidence, filler_rows, tape
from returnscan.trajectories.columns import Columns, Names, columns_of
from returnscan.trajectories.episodes import Flags, Layout, Order, Unclear, take
from returnscan.trajectories.evidence import Choices, Evidence
from returnscan.trajectories.tape import Tape
from returnscan.trajectories.wording import count, listing, option

_SEQUENCE = ("episode", "step", "last", "step_type")  # roles that mean nothing if each row is an episode


class Interpretation(NamedTuple):
    tape: Tape  # with the doubts that need no other reading to be tried
    columns: Columns
    flags: Flags
    evidence: Evidence
    layout: Layout
    void_rewards: np.ndarray  # those that belong to no step
    gaps: list[str]  # in the steps
    conflicts: list[str]  # what in the table speaks against this reading


def interpret(frame: pd.DataFrame, origin: Names, choices: Choices) -> Interpretation:
    """`origin` is what `read` noted about the frame."""
    # A warning from `read` ends with its remedy. It is dropped once the user has passed that option.
    followed = tuple(option(role, "") for role, name in choices.names.items() if name == "")
    doubts = [doubt for doubt in origin.get("doubts", ()) if not doubt.endswith(followed)]
    conflicts: list[str] = []
    columns, problems = columns_of(frame, choices.names, origin, doubts)
    if problems or len(frame) == 0:
        raise ValueError(problems[0] if problems else "there are no rows")
    if choices.episode_per_row:
        columns = {role: column for role, column in columns.items() if role not in _SEQUENCE}
    if choices.single_episode:
        columns = {role: c for role, c in columns.items() if c.name != origin.get("from_file_names", ())}
    columns, kept, finals = filler_rows.without(columns, choices, doubts, conflicts)
    rewards = cells.numbers(columns["reward"])
    columns, flags = evidence.flags_of(columns, rewards, choices)
    on_arrival, unrewarded = choices.rewards_on_arrival or "step_type" in columns, np.isnan(rewards)

    found, sequence = evidence.strongest(columns, flags, choices), origin.get("sequence")
    if found.kind == "nothing":
        if sequence is None or sequence not in frame:
            raise Unclear("no column tells the episodes apart")
        if sequence not in ("env_id", "sequence"):
            doubts.append("no column marks episodes, so each file or group was taken as one")
        columns["episode"] = frame[sequence] if kept is None else frame[sequence].iloc[kept]
    if found.kind == "each row":
        order, is_last = None, np.ones(len(rewards), bool)
    else:
        order, is_last = episodes.split(columns, found.cuts, unrewarded, on_arrival, choices.single_episode)
    gaps = episodes.gap(columns["step"], unrewarded, order, is_last) if "step" in columns else []
    if "step" not in columns and "episode" in columns and order is not None:
        doubts += _interleaving(columns, found.cuts, unrewarded, on_arrival, origin, choices)

    layout = episodes.lay_out(order, is_last, unrewarded, flags, on_arrival)
    built = tape.build(columns, flags, rewards, layout, finals, choices.episode_per_row)
    conflicts += _flags_inside(columns, flags, layout)
    notes = (*origin.get("notes", ()), *_describe(built, found, len(frame), layout, kept, origin))
    rows = layout.order if kept is None else take(kept, layout.order)
    built = dataclasses.replace(built, notes=notes, doubts=(*doubts, *conflicts), _order=rows)
    return Interpretation(built, columns, flags, found, layout, rewards[layout.void], gaps, conflicts)


def _interleaving(
    columns: Columns, cuts: Flags, unrewarded: np.ndarray, on_arrival: bool, origin: Names, choices: Choices
) -> Iterator[str]:
    """With no step column, an id that comes back may be an episode that goes on, a reused id or a shuffle."""
    ids = columns["episode"]
    if ids.name == origin.get("sequence") and columns.keys() & {"env", "agent"}:
        return  # Under a label from the file's structure, agents and environments may take turns.
    order, ends = episodes.by_labels(columns)
    assert order is not None
    if not len(returning := order[1:][(np.diff(order) != 1) & ~ends[:-1]]):
        return
    problem = "episode {} comes back after other rows, and no column gives the order"
    problem = cells.about(ids, int(returning.min()), problem)
    flagged = episodes.flagged_ends(columns, cuts, unrewarded, on_arrival, order, ends)
    flags_agree = any(flag.any() for flag in cuts.values()) and (flagged == ends).all()
    if not flags_agree and choices.names.get("step") != "":
        raise Unclear(problem)
    # Environments and agents take turns as a matter of course, which says nothing against the ids.
    if "episode" in choices.names and episodes.ids_come_back(columns):
        yield f"{problem}; all its rows were taken as one episode, which is wrong if the column names a task"


def _flags_inside(columns: Columns, flags: Flags, layout: Layout) -> Iterator[str]:
    read = pd.unique(np.concatenate([layout.end_row, layout.last_row, layout.void]))
    for role in (role for role in flags if role != "start"):
        if inside := np.count_nonzero(flags[role]) - np.count_nonzero(flags[role][read]):
            yield (
                f"column {columns[role].name!r} is {'0' if role == 'discount' else 'set'} on "
                f"{count(inside, 'row')} inside episodes; only an episode's end is read, so they cut nothing"
            )


def _describe(
    built: Tape, found: Evidence, rows: int, layout: Layout, kept: Order, origin: Names
) -> Iterator[str]:
    taken, left_out = built.columns, origin.get("left_out", {})
    yield "columns: " + ", ".join(f"{role} = {name!r}" for role, name in taken.items())
    for reason in dict.fromkeys(left_out.values()):
        yield f"left out ({reason}): {listing(name for name in left_out if left_out[name] == reason)}"
    if kept is not None:
        yield f"{count(rows - len(kept), 'padding or dummy row')} with no return"
    if "step" in found.cuts:
        yield f"an episode begins wherever the count in {taken['step']!r} starts again"
    if "step_type" in taken:
        yield (
            f"beside {taken['step_type']!r}, a row holds the reward for reaching it, as in dm_env; "
            f"{option('step_type', '')} leaves that column unused"
        )
    elif "last" in taken and not layout.on_arrival:
        yield f"beside {taken['last']!r}, a reward is assumed to be in its action's row, as in RLDS"
    steps, terminated, bootstrapped = map(int, built.episodes[["steps", "terminated", "bootstrapped"]].sum())
    others = (rows if kept is None else len(kept)) - steps
    other_row = "unrewarded row" if found.kind == "each row" else "observation row"
    observations = f", and {count(others, other_row)} with no return" if others else ""
    yield f"{count(len(built.episodes), 'episode')}, {count(steps, 'step')}{observations}"
    is_marked = terminated or taken.keys() & {"terminated", "done", "discount"}
    yield (
        f"{terminated:,} terminated, {bootstrapped:,} cut short and bootstrapped, "
        f"{len(built.episodes) - terminated - bootstrapped:,} cut short with no value to bootstrap from"
        f"{'' if is_marked else ' (no column marks terminations)'}"
    )
