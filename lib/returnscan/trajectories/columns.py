"""Which column plays which role: the one table of names."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from returnscan.trajectories import cells
from returnscan.trajectories.wording import listing, option


class Role(NamedTuple):
    kind: str | None  # "number", "label", "flag", or None if the cells must bear the name out
    meaning: str
    names: str  # A name after a ">" counts only if the table has none from before it.


ROLES = {
    "reward": Role("number", "the step's reward", "reward rewards next.reward next.rewards > rew rews r"),
    "value": Role(
        "number",
        "V of the state the step started in",
        "value values vf_preds vf_pred state_value state_values value_preds value_pred",
    ),
    "next_value": Role(
        "number",
        "V of the state the step led to",
        "next_value next_values next_state_value next_state_values next_vf_preds values_bootstrapped",
    ),
    "episode": Role(
        "label",
        "the episode a row belongs to",
        "episode episode_id episode_ids episode_index episode_idx episode_number episode_num episode_no "
        "eps_id mdp_id > ep ep_id episodes trajectory trajectory_id traj_id traj_ids collector.traj_ids",
    ),
    "env": Role(
        "label",
        "which of several parallel environments",
        "env_id env_ids env_index env_idx environment_id environment_index > env environment "
        "> worker worker_id worker_index",
    ),
    "agent": Role("label", "which of several agents", "agent_id agent_index > agent"),
    "recording": Role("label", "which of several separate recordings", "recording_id"),
    "step": Role(
        "number",
        "the order of the rows",
        "frame_index transition_number sequence_number episode_step "
        "> step step_id step_index step_idx step_number timestep > t > steps timesteps global_step",
    ),
    "terminated": Role(
        "flag",
        "the episode reached a terminal state",
        "next.terminated > terminated terminateds termination terminations terminal terminals is_terminal "
        "is_terminated",
    ),
    "truncated": Role(
        "flag",
        "the episode was cut short",
        "next.truncated > truncated truncateds truncation truncations timeout timeouts is_truncated "
        "> TimeLimit.truncated info.TimeLimit.truncated",
    ),
    "done": Role(
        "flag",
        "the episode ended: terminated, unless it is truncated",
        "next.done > done dones is_done > episode_terminals",
    ),
    "start": Role("flag", "an episode's first row", "is_first episode_start episode_starts"),
    "last": Role("flag", "an episode's final observation, whose reward is void", "is_last"),
    "step_type": Role(None, "dm_env's first, middle or last row of an episode", "step_type"),
    "discount": Role(None, "0 on a step that terminates its episode", "discount discounts"),
    "mask": Role(None, "false on padding", "mask collector.mask > masks"),
}
ENDS = ("terminated", "truncated", "done", "last")
STREAMS = ("recording", "env", "agent")  # Rows that differ in one of these never follow each other.
# Folded names with no role that still say something about where episodes are.
OFFSETS = re.compile(r"indices|(episode|traj)?offsets|cuseqlens|episodeend(s|ind(ices|exes))")
LENGTHS = re.compile(r"l|(episode|ep|traj)?len(gth)?s?|(num|n|total)steps")
FINAL_VALUE = re.compile(r"(last|final|bootstrap)values?")
# Names that give no role, but are worth trying in one when a table's episodes are unclear.
_ID = "(id|idx|index|n|no|num|number)"
SUGGESTIVE = {
    "done": re.compile(
        r"(game|episode|is)?(done|over|end(ed)?|termin.*|term|trunc.*|finish(ed)?|reset|dead|boundary|last)s?"
    ),
    "start": re.compile(r"(first|start|begin|reset|new(episode|game))s?"),
    "episode": re.compile(
        rf"(ep|episode|game|match|session|conversation|dialog(ue)?|trial|rollout|traj|trajectory|demo|run){_ID}?"
    ),
    "env": re.compile(rf"(env|run|seed|rank|worker|actor|player|agent){_ID}?"),
    "step": re.compile(rf"(t|step|time|timestep|timestamp|turn|move|frame|tick)s?{_ID}?"),
}

# The user's choices: a column's name for a role, or "" for none.
Names = Mapping[str, Any]
Columns = dict[str, pd.Series]  # by role


@functools.lru_cache(maxsize=4096)
def fold(name: Hashable) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


_TIERS = {role: [set(map(fold, tier.split())) for tier in ROLES[role].names.split(">")] for role in ROLES}
USUAL_ROLE = {name: role for role, tiers in _TIERS.items() for tier in tiers for name in tier}


def might_be(role: str, name: Hashable) -> bool:
    """Whether the last words of a name suggest a role. Those of game_over do, but not turnover."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))
    return any(SUGGESTIVE[role].fullmatch(fold("".join(words[at:]))) for at in range(len(words)))


def check_names(names: Names) -> dict[str, Any]:
    if unknown := [role for role in names if role not in ROLES]:
        raise TypeError(f"unknown option {listing(unknown)}; the column options are {', '.join(ROLES)}")
    return {role: name for role, name in names.items() if name is not None}


def role_of(column: Hashable, names: Names) -> str | None:
    """The role that a column is a candidate for."""
    for role, name in names.items():
        if name != "" and (name == column or fold(name) == fold(column) != ""):
            return role
    usual = USUAL_ROLE.get(fold(column))
    return None if usual in names else usual


def kind_of(column: Hashable, names: Names) -> str | None:
    return ROLES[role].kind if (role := role_of(column, names)) else None


def _candidates(role: str, columns: Iterable[Any], names: Names) -> list[Any]:
    """The columns with the best claim to a role."""
    if role not in names:
        free = [column for column in columns if role_of(column, names) == role]
        tiers = [[column for column in free if fold(column) in tier] for tier in _TIERS[role]]
    else:
        alike = [column for column in columns if names[role] != "" and fold(column) == fold(names[role])]
        tiers = [[column for column in alike if column == names[role]], alike]
    return next(filter(None, tiers), [])


def _rivalry(role: str, candidates: list[Any]) -> str:
    return f"columns {listing(candidates)} could each be the {role}; choose with {option(role)}"


def find(role: str, columns: Iterable[Any], names: Names) -> Any:
    """The one column for a role, or None."""
    if len(candidates := _candidates(role, columns, names)) > 1:
        raise ValueError(_rivalry(role, candidates))
    return candidates[0] if candidates else None


def columns_of(
    frame: pd.DataFrame, names: Names, origin: Names, doubts: list[str]
) -> tuple[Columns, list[str]]:
    """The column for each role, and what is missing or ambiguous. `origin` is what `read` noted."""

    def get(name: Any) -> pd.Series:
        if name not in frame:
            return frame.index.get_level_values(name).to_series(frame.index)
        return frame.iloc[:, frame.columns.get_indexer_for(pd.Index([name]))[0]]

    known = [*frame.columns, *(name for name in frame.index.names if name is not None and name not in frame)]
    known = [name for name in known if role_of(name, names)]
    labels = (name for name in known if kind_of(name, names) == "label" and known.count(name) == 1)
    empty = [name for name in labels if name not in names.values() and cells.is_empty(get(name))]
    left_out, columns, problems = origin.get("left_out", {}), {}, []
    for role in ROLES:
        field = next((field for field in left_out if role_of(field, names) == role), None)
        if candidates := _candidates(role, [name for name in known if name not in empty], names):
            columns[role] = get(candidates[0])
            if len(candidates) > 1 and ROLES[role].kind:
                problems.append(_rivalry(role, candidates))
        elif role == "reward" or names.get(role, "") != "":
            problem = f"no column {names[role]!r} for the {role}" if role in names else "no reward column"
            if field:
                problems.append(f"{problem}: {field!r} was left out ({left_out[field]})")
            else:
                found = dict.fromkeys([*origin.get("fields", ()), *frame.columns])
                likeliest_first = sorted(found, key=lambda name: fold(role) not in fold(name))
                problems.append(f"{problem} among {listing(likeliest_first)}; name it with {option(role)}")
        elif field and ROLES[role].kind:
            doubts.append(f"{field!r} is named like the {role} but was left out ({left_out[field]})")
    # Beside a reward and flags under next/, TorchRL's other flags describe the state before the step.
    onward = {role for role, column in columns.items() if fold(column.name).startswith("next")}
    for role in {*ENDS} - onward - names.keys() if "reward" in onward and onward & {*ENDS} else ():
        with contextlib.suppress(ValueError):  # What is wrong with it is said when it is used.
            if role in columns and not cells.flags(columns[role], True).any():
                del columns[role]
    return columns, problems
