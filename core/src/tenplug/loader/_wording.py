"""Making messages read well, and land where the user looks."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

_NOT_THE_USERS = ("tenplug", "contextlib", "functools", "importlib")


def sentences(*parts: str) -> str:
    """Join the parts that are not empty, each closed by a full stop unless it has its own."""
    stripped = filter(None, map(str.strip, parts))
    return " ".join(part if part[-1] in ".?!" else f"{part}." for part in stripped)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a question that offers the nearest spelling, or nothing if none is near."""
    import difflib

    # Swapped letters, the commonest slip, score badly in names as short as these.
    candidates = list(known)
    nearest = [name for name in candidates if sorted(name) == sorted(word)]
    nearest += difflib.get_close_matches(word, candidates, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else ""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the innermost line of the user's own code."""
    warnings.warn(message, category, stacklevel=_users_frame()[1])


class Line(NamedTuple):
    """A line of source. It prints as the end of a sentence, with its text if that can be found."""

    file: str
    number: int

    def __str__(self) -> str:
        import linecache

        source = linecache.getline(*self).strip()
        return f"{self.file}, line {self.number}" + (f":\n    {source}" if source else ".")


def users_line() -> Line:
    """Return the innermost line of the user's own code."""
    frame, _ = _users_frame()
    return Line(frame.f_code.co_filename, frame.f_lineno)


def is_users(frame: FrameType) -> bool:
    """Return whether a frame runs the user's own code."""
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_USERS


def _users_frame() -> tuple[FrameType, int]:
    """Return that line's frame, and its `stacklevel` as seen from the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and not is_users(frame):
        frame, level = frame.f_back, level + 1
    return frame, level
