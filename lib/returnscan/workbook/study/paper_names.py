"""The names of the files that a study writes for a paper."""

FOLDER = "studies"  # under build/, for a notebook
ALL = SCAN, DERIVATION, CURVES, SAMPLES, CAPTION = (
    "parallel_scan.py",
    "derivation.tex",
    "curves.pdf",
    "curves.csv",
    "caption.tex",
)
