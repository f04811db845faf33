"""Text for a terminal that stays readable in a pipe, a log or a bug report."""

from __future__ import annotations

import os
import shutil
import sys
import textwrap
from collections.abc import Sequence

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
_WIDEST = 100
_NARROWEST_TEXT = 30


def styled(text: str, style: str) -> str:
    """Return `text` in a style, if the output is a terminal that wants colours."""
    wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if wanted and sys.stdout.isatty() else text


def symbol(fancy: str, plain: str) -> str:
    """Return `fancy` if the output can encode it."""
    return fancy if "utf" in (sys.stdout.encoding or "").lower() else plain


def labelled(label: str, text: str, *, indent: int, label_width: int) -> str:
    """Return `text` beside `label`, wrapped for a terminal and left whole for `grep`."""
    margin = indent + label_width
    lines = [text]
    if sys.stdout.isatty():
        width = max(min(shutil.get_terminal_size().columns, _WIDEST) - margin, _NARROWEST_TEXT)
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    body = ("\n" + " " * margin).join(lines)
    return " " * indent + styled(label.ljust(label_width), "dim") + body


def table(rows: Sequence[Sequence[str]], *, indent: int = 0) -> str:
    """Return rows of cells in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(" " * indent + line for line in lines)
