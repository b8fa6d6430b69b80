"""The rules of Lost Cities on fixed-shape arrays, for one game; `jax.vmap` makes many.

A card is the byte `16*colour + value`, with value 0 for a wager. A column is the sum of `1 << value` over
its cards: bits 2 to 10 mark the numbers, and the two lowest bits count the wagers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from returnscan.arrays.operations import spread

from .packed import Packed, once

COLOURS = ("yellow", "blue", "white", "green", "red")
VALUES = (0, 0, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10)
CARDS = np.array([16 * colour + value for colour in range(5) for value in VALUES], np.int8)
DECK_SIZE = 44
NUM_ACTIONS = 96


class State(NamedTuple):
    """One game. `player`, `turn`, `illegal` and `done` are public; read the cards through `observe`."""

    player: Array  # who moves next, 0 or 1
    turn: Array  # legal turns taken so far
    illegal: Array  # whether the latest action was refused
    hands: Packed  # cards, at 8*player + slot
    columns: Packed  # at 5*player + colour
    piles: Packed  # values, at 12*colour + height
    pile_sizes: Packed
    deck: Packed  # cards; the next one is at deck_size - 1
    deck_size: Array

    @property
    def done(self) -> Array:
        """Whether the last deck card has been drawn."""
        return self.deck_size == 0


class Observation(NamedTuple):
    """What the mover may see, as int8 arrays. A wager has the value 0."""

    hand_colours: Array  # [slot]
    hand_values: Array  # [slot]
    columns: Array  # [side, colour, value]: how many such cards; side 0 is the mover's
    piles: Array  # [colour, depth]: values from the top down, then -1
    deck_size: Array


@jax.jit
def reset(key: Array) -> State:
    """Shuffle and deal a new game. Player 0 moves first."""

    # Fisher and Yates's shuffle. jax.random.permutation sorts, which is several times slower on a CPU.
    def swap(i: Array, cards: Array) -> Array:
        j = partners[i]
        return cards.at[j].set(cards[i]).at[i].set(cards[j])

    partners = (jax.random.bits(key, (60,), jnp.uint32) % np.arange(1, 61, dtype=np.uint32)).astype(jnp.int8)
    return deal(lax.fori_loop(1, 60, swap, spread(jnp.asarray(CARDS), partners)))


def deal(cards: Array) -> State:
    """The opening position for 60 cards in this order: two hands, then the deck from the bottom up."""
    return State(
        player=jnp.int32(0),
        turn=jnp.int32(0),
        illegal=jnp.bool_(False),
        hands=Packed.of(cards[:16], 8),
        columns=Packed.zeros(10, 16),
        piles=Packed.zeros(60, 4),
        pile_sizes=Packed.zeros(5, 4),
        deck=Packed.of(cards[16:], 8),
        deck_size=jnp.int32(DECK_SIZE),
    )


@jax.jit
def legal_action_mask(state: State) -> Array:
    """96 booleans, one per action `slot*12 + discard*6 + source`. All are false in a finished game."""
    _check_single(state)
    return _bits(jnp.stack([legal_turns(state, slot) for slot in range(8)]), 12).ravel() == 1


def legal_turns(state: State, slot: Array | int) -> Array:
    """An integer whose bit `discard*6 + source` is set if the mover may do that with the card in `slot`."""
    colour, value = _split(state.hands.get(8 * state.player + slot))
    sources = 1 + sum(jnp.minimum(state.pile_sizes.get(c), 1) << c + 1 for c in range(5))
    # No number at or above the card's value; for a wager, no number at all.
    playable = state.columns.get(5 * state.player + colour) >> jnp.maximum(value, 2) == 0
    after_discard = sources & ~(2 << colour)
    return jnp.where(state.done, 0, jnp.where(playable, sources, 0) | after_discard << 6)


def step(state: State, action: ArrayLike) -> tuple[State, Array, Array]:
    """Take one whole turn and return `(state, reward, done)`.

    The action is `slot*12 + discard*6 + source`: the card in `slot` is played (`discard` 0) or discarded
    (1), and replaced from the deck (`source` 0) or from the pile of colour `source - 1`. The reward is the
    change in the mover's score. An illegal action, which includes any outside 0 to 95, sets
    `state.illegal` and changes nothing else; the next legal one clears it. A finished game stays as it is.
    """
    _check_single(state)
    return _step(state, _as_action(action))


@jax.jit
def _step(state: State, action: Array) -> tuple[State, Array, Array]:
    action = once(action)
    slot = lax.div(action, jnp.int32(12))
    choice = action - 12 * slot
    legal = once((action < NUM_ACTIONS) & (legal_turns(state, slot) >> choice & 1 == 1))
    pile = jnp.where(choice < 6, choice, choice - 6) - 1
    # Each is 1 or 0, and scales the change that it stands for.
    moves, plays, discards, from_deck, from_pile = (
        (legal & case).astype(jnp.int32) for case in (True, choice < 6, choice >= 6, pile < 0, pile >= 0)
    )

    held = 8 * state.player + slot
    card = once(state.hands.get(held))
    colour, value = _split(card)
    column = state.columns.get(5 * state.player + colour)
    reward = column_score(column + (plays << value)) - column_score(column)

    # A discard and a draw never touch the same pile, so both read the piles as the turn found them.
    free = 12 * colour + state.pile_sizes.get(colour)
    top = 12 * pile + state.pile_sizes.get(pile) - 1
    taken = once(state.piles.get(top))
    drawn = jnp.where(pile < 0, state.deck.get(state.deck_size - 1), 16 * pile + taken)

    state = State(
        player=state.player ^ moves,
        turn=state.turn + moves,
        illegal=jnp.where(state.done, state.illegal, ~legal),
        hands=state.hands.add(held, moves * (drawn - card)),
        columns=state.columns.add(5 * state.player + colour, plays << value),
        piles=state.piles.add(free, discards * value).add(top, -from_pile * taken),
        pile_sizes=state.pile_sizes.add(colour, discards).add(pile, -from_pile),
        deck=state.deck,
        deck_size=state.deck_size - from_deck,
    )
    return state, reward.astype(jnp.float32), state.done


@jax.jit
def scores(state: State) -> Array:
    """Both players' scores so far, player 0 first."""
    _check_single(state)
    return column_score(state.columns.unpack()).reshape(2, 5).sum(axis=1, dtype=jnp.int32)


def column_score(column: Array) -> Array:
    """(sum - 20) x (1 + wagers), plus 20 for eight cards or more; 0 for an empty column."""
    wagers = column & 3
    total = sum(value * (column >> value & 1) for value in range(2, 11))
    bonus = 20 * (wagers + lax.population_count(column >> 2) >= 8).astype(jnp.int32)
    return jnp.where(column == 0, 0, (total - 20) * (1 + wagers) + bonus)


@jax.jit
def observe(state: State) -> Observation:
    """The mover's hand and everything on the table; neither the other hand nor the deck's cards."""
    _check_single(state)
    hands, columns = state.hands.unpack().reshape(2, 8), state.columns.unpack().reshape(2, 5)
    colours, values = _split(jnp.where(state.player == 0, hands[0], hands[1]))
    columns = jnp.where(state.player == 0, columns, columns[::-1])
    counts = jnp.concatenate([jnp.stack([columns & 3, 0 * columns], -1), _bits(columns >> 2, 9)], -1)
    heights = state.pile_sizes.unpack()[:, None] - jnp.arange(1, 13, dtype=jnp.int32)[None]
    piles = jnp.take_along_axis(state.piles.unpack().reshape(5, 12), heights, 1, mode="clip")
    piles = jnp.where(heights < 0, -1, piles)
    return Observation(*(x.astype(jnp.int8) for x in (colours, values, counts, piles, state.deck_size)))


def _split(card: Array) -> tuple[Array, Array]:
    return card >> 4, card & 15


def _bits(x: Array, count: int) -> Array:
    return x[..., None] >> jnp.arange(count, dtype=x.dtype).reshape((1,) * x.ndim + (count,)) & 1


def _as_action(action: ArrayLike) -> Array:
    """The action as an int32, with 96 standing for everything out of range."""
    # JAX would refuse a wider integer or wrap it round to 32 bits, perhaps onto a legal action.
    if type(action) is int:
        action = max(-1, min(action, NUM_ACTIONS))
    elif isinstance(action, np.integer | np.ndarray) and action.dtype.kind in "iu":
        action = np.where((action >= 0) & (action < NUM_ACTIONS), action, NUM_ACTIONS).astype(np.int32)
    action = jnp.asarray(action)
    if not jnp.issubdtype(action.dtype, jnp.integer):
        raise TypeError(f"action must be an integer from 0 to 95, got dtype {action.dtype}")
    if action.ndim:
        raise ValueError(f"action must be one integer, got shape {action.shape}; use jax.vmap for many games")
    return jnp.where(action < 0, NUM_ACTIONS, jnp.minimum(action, NUM_ACTIONS)).astype(jnp.int32)


def _check_single(state: State) -> None:
    if not isinstance(state, State):
        raise TypeError(f"state must be a State, as reset(key) returns, got {type(state).__name__}")
    if jnp.ndim(state.player):
        raise ValueError(
            f"state must be one game, got a batch of shape {state.player.shape}; use jax.vmap for many games"
        )
