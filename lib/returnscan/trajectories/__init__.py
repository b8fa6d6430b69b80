"""Logged episodes in, returns out: from files and from DataFrames."""

from returnscan.trajectories.files import read, read_tape
from returnscan.trajectories.frames import to_tape
from returnscan.trajectories.returns import add_returns
from returnscan.trajectories.tape import Tape

__all__ = ["Tape", "add_returns", "read", "read_tape", "to_tape"]
