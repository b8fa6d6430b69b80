"""Writing a file so that a failure leaves the earlier one as it was."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """A draft that takes the place of `out`, or of the file that it links to, and keeps that file's mode."""
    target = out.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".returnscan-") as folder:
        yield (draft := Path(folder, out.name))
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def write_whole(path: Path, text: str) -> None:
    """Write `text` through a draft, making the file's folder if it is missing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")
