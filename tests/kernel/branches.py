"""Reads `llvm-cov export` from standard input, and lists the branches that were not taken both ways.

The argument is the kernel's folder. All instances of a template count as one piece of code.
"""

import json
import sys
from collections import Counter
from pathlib import Path


def counts(functions, folder):
    """How often each function was entered, and each condition was true and was false."""
    found = Counter()
    for function in functions:
        files = [Path(name).resolve() for name in function["filenames"]]
        for line, column, _, _, true, false, file, *_ in function["branches"]:
            if files[file].is_relative_to(folder):
                place = files[file].relative_to(folder), line, column
                found[*place, "true"] += true
                found[*place, "false"] += false
        if files[0].is_relative_to(folder):
            line, column, *_ = function["regions"][0]
            found[files[0].relative_to(folder), line, column, "called"] += function["count"]
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    found = counts(json.load(sys.stdin)["data"][0]["functions"], folder)
    for (file, line, column, outcome), count in sorted(found.items()):
        if not count:
            source = (folder / file).read_text().splitlines()[line - 1][column - 1 :]
            print(f"{file}:{line}:{column} is never {outcome}: {source}")
    branches = [count for (*_, outcome), count in found.items() if outcome != "called"]
    print(f"{sum(map(bool, branches))} of {len(branches)} branches were taken.")
    sys.exit(not branches or not all(found.values()))
