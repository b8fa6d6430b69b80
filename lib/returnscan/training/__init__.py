"""Small helpers for a training loop. All of them work under `jit`, `vmap` and `grad`."""

from returnscan.training.boundaries import AutoresetMask, autoreset_mask, ends_from_starts, segment_ids
from returnscan.training.masked_rows import Credited, Merged, credit_masked_rows, merge_masked_rows
from returnscan.training.normalisation import group_advantages, whiten
from returnscan.training.statistics import (
    approximate_kl,
    first_episode_length,
    first_episode_return,
    mean_episode_return,
)
from returnscan.training.trees import flatten_population, flatten_rollout, fold_steps, shuffle, soft_update

__all__ = [
    "AutoresetMask",
    "Credited",
    "Merged",
    "approximate_kl",
    "autoreset_mask",
    "credit_masked_rows",
    "ends_from_starts",
    "first_episode_length",
    "first_episode_return",
    "flatten_population",
    "flatten_rollout",
    "fold_steps",
    "group_advantages",
    "mean_episode_return",
    "merge_masked_rows",
    "segment_ids",
    "shuffle",
    "soft_update",
    "whiten",
]
