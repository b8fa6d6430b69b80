"""The warning for an episode's end that a mask hides."""

from typing import Any

import numpy as np

from returnscan.arguments.contents import warn
from returnscan.backend.concrete import is_on_host, known_values


def warn_of_hidden_ends(arrays: dict[str, Any], settings: dict[str, Any]) -> None:
    """Warn if ignoring a flag on a masked row joins two episodes. The shapes must have been checked."""
    flags = [name for name in ("terminated", "truncated") if name in arrays]
    needed = [name for name in (*flags, "mask", "segment_ids") if name in arrays]
    if not flags or not all(is_on_host(arrays[name]) for name in needed):
        return
    known: dict[str, Any] = {name: known_values(arrays[name]) for name in needed}
    ends = known[flags[0]].astype(bool, copy=False) | known[flags[-1]].astype(bool, copy=False)
    mask = known["mask"].astype(bool, copy=False)
    place = _first_hidden_end(ends, mask, known.get("segment_ids", 0), settings.get("axis", 0))
    if place is None:
        return
    helper = "merge_masked_rows" if "truncated" in flags else "credit_masked_rows"
    warn(
        f"{' or '.join(flags)} is set at index {list(place)}, but that row is masked. The flag is ignored, "
        f"which joins two episodes. returnscan.training.{helper} moves it to the episode's last unmasked row"
    )


def _first_hidden_end(ends: np.ndarray, mask: np.ndarray, ids: Any, axis: int) -> tuple[int, ...] | None:
    """The index of a masked end that lies between two unmasked rows which nothing else keeps apart."""
    if not (ends & ~mask).any():
        return None
    ends, mask, ids = (np.moveaxis(x, axis, -1) for x in np.broadcast_arrays(ends, mask, ids))
    shape, ends, mask = ends.shape, ends.ravel(), mask.ravel()

    # With the columns laid end to end, find the unmasked rows on either side of each run of masked ones.
    before = np.flatnonzero(mask[:-1] & ~mask[1:] & ~ends[:-1])
    resumes = np.flatnonzero(~mask[:-1] & mask[1:]) + 1
    before = before[before < resumes.max(initial=0)]
    after = resumes[np.searchsorted(resumes, before, side="right")]
    flagged = np.append(np.flatnonzero(ends), ends.size)
    next_end = flagged[np.searchsorted(flagged, before)]

    in_one_column = before // shape[-1] == after // shape[-1]
    hidden = next_end[(next_end < after) & in_one_column & (ids.flat[before] == ids.flat[after])]
    if not hidden.size:
        return None
    *column, row = map(int, np.unravel_index(hidden[0], shape))
    column.insert(axis % len(shape), row)
    return tuple(column)
