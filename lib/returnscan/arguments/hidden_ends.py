"""The warning for an episode's end that a mask hides."""

from typing import Any

import numpy as np

from returnscan.arguments.contents import warn
from returnscan.arrays.operations import is_on_host, known_values


def warn_of_hidden_ends(arrays: dict[str, Any], settings: dict[str, Any]) -> None:
    """Warn if ignoring a flag on a masked row joins two episodes. The shapes must have been checked."""
    flags = [name for name in ("terminated", "truncated") if name in arrays]
    needed = [name for name in (*flags, "mask", "segment_ids") if name in arrays]
    if not flags or not all(is_on_host(arrays[name]) for name in needed):
        return
    known: dict[str, Any] = {name: known_values(arrays[name]) for name in needed}
    ends = known[flags[0]].astype(bool, copy=False) | known[flags[-1]].astype(bool, copy=False)
    mask = known["mask"].astype(bool, copy=False)
    if not (ends & ~mask).any():
        return
    # What comes before the first row and after the last belongs to an episode too, if it is read.
    has_extra_value = "values" in arrays and not {"next_values", "last_value"} & arrays.keys()
    beyond = _counts(arrays.get("initial", 0)), has_extra_value or _counts(arrays.get("last_value", 0))
    place = _first_hidden_end(ends, mask, known.get("segment_ids", 0), settings.get("axis", 0), beyond)
    if place is None:
        return
    helper = "merge_masked_rows" if "truncated" in flags else "credit_masked_rows"
    warn(
        f"{' or '.join(flags)} is set at index {list(place)}, but that row is masked. The flag is ignored, "
        f"which joins two episodes. Call returnscan.training.{helper} first, and pass on all its results. "
        "It moves the flag, and the masked rows' rewards, to the episode's last unmasked row. "
        f"For tensors it is returnscan.torch.{helper}"
    )


def _counts(value: Any) -> bool:
    """Whether a value is known to be other than 0."""
    return is_on_host(value) and bool(np.any(np.asarray(known_values(value)) != 0))


def _first_hidden_end(
    ends: np.ndarray, mask: np.ndarray, ids: Any, axis: int, beyond: tuple[bool, bool]
) -> tuple[int, ...] | None:
    """The index of a masked end that lies between two unmasked rows which nothing else keeps apart.

    `beyond` says whether to count an unmasked row before the first, and one after the last.
    """
    ends, mask, ids = (np.moveaxis(x, axis, -1) for x in np.broadcast_arrays(ends, mask, ids))
    edges = [(0, 0)] * (ends.ndim - 1) + [(1, 1)]
    ends, mask = np.pad(ends, edges), np.pad(mask, edges, constant_values=beyond)
    shape, ends, mask = ends.shape, ends.ravel(), mask.ravel()

    def id_at(places: np.ndarray) -> np.ndarray:
        *columns, rows = np.unravel_index(places, shape)
        return ids[*columns, np.clip(rows - 1, 0, ids.shape[-1] - 1)]

    # With the columns laid end to end, find the unmasked rows on either side of each run of masked ones.
    before = np.flatnonzero(mask[:-1] & ~mask[1:] & ~ends[:-1])
    resumes = np.flatnonzero(~mask[:-1] & mask[1:]) + 1
    before = before[before < resumes.max(initial=0)]
    after = resumes[np.searchsorted(resumes, before, side="right")]
    flagged = np.append(np.flatnonzero(ends), ends.size)
    next_end = flagged[np.searchsorted(flagged, before)]

    in_one_column = before // shape[-1] == after // shape[-1]
    hidden = next_end[(next_end < after) & in_one_column & (id_at(before) == id_at(after))]
    if not hidden.size:
        return None
    *column, row = map(int, np.unravel_index(hidden[0], shape))
    column.insert(axis % len(shape), row - 1)
    return tuple(column)
