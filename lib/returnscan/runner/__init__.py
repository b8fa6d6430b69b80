"""Running notebooks and rendering their pages. No notebook imports this."""
