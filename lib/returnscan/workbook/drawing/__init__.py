"""What a notebook shows: figures, their styles and computed prose."""
