"""From a DataFrame to its tape, or to an error that says how else to read it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import pandas as pd

from returnscan.trajectories import filler_rows, misreadings
from returnscan.trajectories.columns import check_names
from returnscan.trajectories.episodes import Unclear
from returnscan.trajectories.evidence import Choices
from returnscan.trajectories.interpretation import interpret
from returnscan.trajectories.remedies import Remedies
from returnscan.trajectories.tape import Tape
from returnscan.trajectories.wording import option


@contextlib.contextmanager
def naming(source: object) -> Iterator[None]:
    """Start the message of any ValueError with the file it is about."""
    try:
        yield
    except ValueError as error:
        if source is None:
            raise
        raise ValueError(f"{source}: {' '.join(str(error).splitlines())}") from error


def to_tape(
    frame: pd.DataFrame,
    *,
    rewards_on_arrival: bool = False,
    single_episode: bool = False,
    episode_per_row: bool = False,
    autoreset: str | None = None,
    **names: Any,
) -> Tape:
    """Find the episodes in `frame` and lay their steps end to end. The options are those of `add_returns`."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"frame must be a pandas DataFrame, got {type(frame).__name__}; read(path) gives one")
    if autoreset not in (None, *filler_rows.AUTORESETS):
        raise ValueError(
            f"autoreset must be {' or '.join(map(repr, filler_rows.AUTORESETS))}, got {autoreset!r}"
        )
    names = check_names(names)
    if episode_per_row and (rewards_on_arrival or single_episode or autoreset or names.get("episode")):
        raise ValueError(
            f"{option('episode_per_row', True)} makes each row an episode, so drop either it or the other "
            "option that says where episodes begin"
        )
    choices = Choices(names, bool(rewards_on_arrival), bool(single_episode), bool(episode_per_row), autoreset)
    origin, frame = frame.attrs.get("returnscan", {}), frame.copy(deep=False)
    frame.attrs = {}  # pandas would copy them into every column that is looked at.
    with naming(origin.get("source")):
        try:
            reading = interpret(frame, origin, choices)
        except Unclear as problem:
            raise ValueError(Remedies(frame, origin, choices).question(str(problem))) from None
    found = misreadings.about(reading, Remedies(frame, origin, choices))
    return dataclasses.replace(reading.tape, doubts=(*reading.tape.doubts, *found))
