"""An audit's result, and its text, which reads both as plain text and as Markdown."""

import dataclasses
import os
import textwrap
from typing import Any, NamedTuple


class Fault(NamedTuple):
    name: str
    account: str  # what the function does, and what it should do
    when: str  # when that matters
    example: dict[str, Any]  # the arguments of the smallest call that shows it
    table: str  # that call's inputs and both answers, as text
    correction: str  # the right lines of the recurrence


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `audit` found. It prints as a short review, and displays as one in a notebook."""

    subject: str  # the function's name
    definition: str  # the estimator, in words
    faults: dict[str, Fault]  # by name
    notes: list[str]  # conventions, which are no fault
    coverage: str  # what was tried, and what was not

    @property
    def passed(self) -> bool:
        """Whether no fault was found. Under pytest, which cuts long values short, a failure prints it all."""
        if self.faults and "PYTEST_CURRENT_TEST" in os.environ:
            print(self)
        return not self.faults

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        count = len(self.faults)
        if count:
            faults = "1 fault" if count == 1 else f"{count} faults"
            names = ", ".join(f"`{name}`" for name in self.faults)
            parts = [
                _prose(
                    f"FAILED: {self.subject} does not compute {self.definition}. It has {faults}: {names}."
                )
            ]
        else:
            notes = ", but see the notes" if self.notes else ""
            parts = [
                _prose(f"PASSED: {self.subject} computes {self.definition} on every rollout tried{notes}.")
            ]
        for number, fault in enumerate(self.faults.values(), 1):
            parts += [_prose(f"Fault {number}, `{fault.name}`. {fault.account}"), _code(fault.table)]
            parts.append(_prose(fault.when + (" The right code is:" if fault.correction else "")))
            parts += [_code(fault.correction)] if fault.correction else []
        if self.notes:
            parts += ["Notes, which are not faults:", "\n".join(_prose(note, "- ") for note in self.notes)]
        return "\n\n".join([*parts, _prose(self.coverage)])

    def _repr_markdown_(self) -> str:
        return textwrap.indent(repr(self), "> ", lambda line: True)


def _prose(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        text, 88, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False
    )


def _code(text: str) -> str:
    return textwrap.indent(text, "    ")
