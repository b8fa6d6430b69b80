"""The rules of Lost Cities in plain Python: the engine's independent check, and its baseline for speed.

A card is a pair `(colour, value)`, with value 0 for a wager. Nothing here is shared with the JAX engine.
"""

import random

__all__ = ["rollout"]

Card = tuple[int, int]


def shuffled_cards(rng: random.Random) -> list[Card]:
    cards = [(colour, value) for colour in range(5) for value in (0, 0, 0, *range(2, 11))]
    rng.shuffle(cards)
    return cards


def column_score(values: list[int]) -> int:
    if not values:
        return 0
    return (sum(values) - 20) * (1 + values.count(0)) + (20 if len(values) >= 8 else 0)


class Game:
    """One game, dealt from `cards`: two hands of eight, then the deck from the bottom up."""

    def __init__(self, cards: list[Card]) -> None:
        self.hands = [cards[:8], cards[8:16]]
        self.deck = cards[16:]
        self.columns: list[list[list[int]]] = [[[] for _ in range(5)] for _ in range(2)]
        self.piles: list[list[Card]] = [[] for _ in range(5)]
        self.player = 0
        self.turn = 0

    @property
    def done(self) -> bool:
        return not self.deck

    def scores(self) -> list[int]:
        return [sum(map(column_score, columns)) for columns in self.columns]

    def legal_actions(self) -> list[int]:
        if self.done:
            return []
        sources = [0] + [colour + 1 for colour, pile in enumerate(self.piles) if pile]
        columns = self.columns[self.player]
        actions = []
        for slot, (colour, value) in enumerate(self.hands[self.player]):
            column = columns[colour]
            playable = not column or column[-1] == 0 or value > column[-1]
            for source in sources:
                if playable:
                    actions.append(slot * 12 + source)
                if source != colour + 1:
                    actions.append(slot * 12 + 6 + source)
        return actions

    def step(self, action: int) -> int:
        """Take one of `legal_actions()` and return the change in the mover's score."""
        slot, choice = divmod(action, 12)
        discard, source = divmod(choice, 6)
        hand = self.hands[self.player]
        colour, value = hand[slot]
        reward = 0
        if discard:
            self.piles[colour].append(hand[slot])
        else:
            column = self.columns[self.player][colour]
            before = column_score(column)
            column.append(value)
            reward = column_score(column) - before
        hand[slot] = self.piles[source - 1].pop() if source else self.deck.pop()
        self.player = 1 - self.player
        self.turn += 1
        return reward


def rollout(seed: int, steps: int, max_turns: int) -> list[tuple[int, bool, bool, int]]:
    """Random games end to end: `(reward, terminated, truncated, mover)` for each step."""
    rng = random.Random(seed)
    game = Game(shuffled_cards(rng))
    rows = []
    for _ in range(steps):
        mover = game.player
        reward = game.step(rng.choice(game.legal_actions()))
        terminated = game.done
        truncated = not terminated and game.turn >= max_turns
        rows.append((reward, terminated, truncated, mover))
        if terminated or truncated:
            game = Game(shuffled_cards(rng))
    return rows
