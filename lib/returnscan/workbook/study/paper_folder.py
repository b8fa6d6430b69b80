"""The folder of files that a study writes for a paper."""

from pathlib import Path

from returnscan.machine import files

FOLDER = "studies"  # under build/, for a notebook
ALL = SCAN, DERIVATION, CURVES, SAMPLES, CAPTION = (
    "parallel_scan.py",
    "derivation.tex",
    "curves.pdf",
    "curves.csv",
    "caption.tex",
)


def replace_files(folder: Path, contents: dict[str, bytes]) -> None:
    """An earlier study's files go, so that none stays beside a page that does not vouch for it."""
    for name in ALL:
        if name in contents:
            folder.mkdir(parents=True, exist_ok=True)
            with files.replacing(folder / name) as draft:
                draft.write_bytes(contents[name])
        else:
            (folder / name).unlink(missing_ok=True)
