"""Where a notebook runs: its folders, its IPython shell, and the digests of its code."""
