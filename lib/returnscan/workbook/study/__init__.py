"""Studying a reader's own loop or operator: a proof of associativity, and a comparison with the loop."""
