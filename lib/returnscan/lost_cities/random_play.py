"""Uniformly random legal play, in many games at once."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from returnscan.arrays.operations import is_traced
from returnscan.arrays.placement import varying_alike

from .engine import DECK_SIZE, State, legal_turns, reset, step
from .packed import once

MAX_TURNS = 1000


class Rollout(NamedTuple):
    """Arrays of shape [steps, batch_size], in the estimators' convention, and the games as they now stand."""

    rewards: Array
    terminated: Array  # the last deck card was drawn
    truncated: Array  # the turn limit was reached first
    movers: Array
    before: Any  # record(state) for the state that each step began in, or None
    after: Any  # record(state) for the state that it led to, before any reset, or None
    state: State  # [batch_size] games; pass it as `start` to play on


@jax.jit
def random_action(key: Array, state: State) -> Array:
    """One of the legal actions, each as likely as any other. Meaningless in a finished game."""
    return _choose(jax.random.bits(key, dtype=jnp.uint32), state)


def _choose(bits: Array, state: State) -> Array:
    """Count off a random number of legal actions: whole slots first, then by halves within the slot."""
    turns = once([legal_turns(state, slot) for slot in range(8)])
    counts = [lax.population_count(word) for word in turns]
    total = jnp.maximum(sum(counts), 1)
    rank = (bits % total.astype(jnp.uint32)).astype(jnp.int32)
    action, word = jnp.int32(0), turns[0]
    for slot in range(1, 8):
        skip = (action == 12 * (slot - 1)) & (rank >= counts[slot - 1])
        rank = jnp.where(skip, rank - counts[slot - 1], rank)
        action, word = jnp.where(skip, 12 * slot, action), jnp.where(skip, turns[slot], word)
    below = sum((lax.population_count(word & (2 << bit) - 1) <= rank).astype(jnp.int32) for bit in range(11))
    return action + below


def rollout(
    key: Array,
    batch_size: int,
    steps: int,
    *,
    max_turns: int = MAX_TURNS,
    start: State | None = None,
    record: Callable[[State], Any] | None = None,
) -> Rollout:
    """Play `steps` random turns in each of `batch_size` columns, dealing a new game as soon as one ends.

    A game still going after `max_turns` turns is truncated. The columns begin with new games, or with
    `start`, the `state` of an earlier rollout (use a new key). `record` is a function of one game, such as
    `observe` or `scores`; its results for every step are returned as `before` and `after`. It is compiled
    once, as by `jax.jit`, so it must be hashable and sees no later change to the variables that it uses.
    """
    batch_size, steps = _count("batch_size", batch_size, 0), _count("steps", steps, 0)
    max_turns = _count("max_turns", max_turns, 1)
    if start is not None and not isinstance(start, State):
        raise TypeError(f"start must be a State, such as an earlier rollout's, got {type(start).__name__}")
    if start is not None and start.player.shape != (batch_size,):
        raise ValueError(f"start must hold batch_size={batch_size} games, got shape {start.player.shape}")
    if record is not None and not callable(record):
        raise TypeError(f"record must be a function of one game, such as observe, got {record!r}")
    return _rollout(key, start, batch_size, steps, max_turns, record)


@partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _rollout(
    key: Array,
    start: State | None,
    batch_size: int,
    steps: int,
    max_turns: int,
    record: Callable[[State], Any] | None,
) -> Rollout:
    def placed(state: State) -> State:
        """Inside `shard_map`, a loop must start as it goes on: differing between devices in every field."""
        leaves, tree = jax.tree.flatten((state, start, key))
        return jax.tree.unflatten(tree, varying_alike(leaves))[0]

    def deal(key: Array) -> State:
        return placed(jax.vmap(reset)(jax.random.split(key, batch_size)))

    def turn(state: State, spare: State, bits: Array) -> tuple[State, tuple[Any, ...]]:
        after, reward, terminated = step(state, _choose(bits, state))
        truncated = ~terminated & (after.turn >= max_turns)
        records = (record(state), record(after)) if record else (None, None)
        following = jax.tree.map(partial(lax.select, once(terminated | truncated)), spare, after)
        return following, (reward, terminated, truncated, state.player, *records)

    # A shuffle costs more than many turns. No game is shorter than `period`, so a column needs at most
    # one new deal in that many steps, and one spare deal per period is never used twice.
    period = min(DECK_SIZE, max_turns)

    def advance(carry: tuple[State, State], t: Array) -> tuple[tuple[State, State], tuple[Any, ...]]:
        state, spare = carry
        spare = lax.cond(t % period == 0, lambda: deal(jax.random.fold_in(deal_key, t)), lambda: spare)
        bits = jax.random.bits(jax.random.fold_in(play_key, t), (batch_size,), jnp.uint32)
        state, row = jax.vmap(turn)(state, spare, bits)
        return (state, spare), row

    start_key, deal_key, play_key = jax.random.split(key, 3)
    state = deal(start_key) if start is None else placed(start)
    (state, _), rows = lax.scan(advance, (state, state), jnp.arange(steps))
    return Rollout._make((*rows, state))


def _count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or is_traced(value) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer (a static one under jit), got {value!r}")
    if not least <= value < 2**31:
        raise ValueError(f"{name} must be at least {least} and below 2**31, got {value}")
    return operator.index(value)
