"""Write the ops of docs/contract.md from their schemas: `python docs/generate_contract.py`."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from tenplug.plugin import Schema, _array_ops, _host_ops, _nn_ops

PAGE = Path(__file__).parent / "contract.md"
MARKER = "<!-- The rest is written by docs/generate_contract.py, from the schemas. -->"
CHAPTERS = {"Array ops": _array_ops, "Neural-network ops": _nn_ops, "Host ops": _host_ops}


def families(module: ModuleType) -> Iterator[tuple[str, str, list[Schema]]]:
    """Yield the title, the comments above it and the ops of each private list of a module."""
    source = inspect.getsource(module)
    lines, start = source.splitlines(), 0
    for node in ast.parse(source).body:
        match node:
            case ast.Assign(targets=[ast.Name(name)], value=ast.List()):
                notes = (line[2:] for line in lines[start : node.lineno] if line.startswith("# "))
                title = name.strip("_").replace("_", " ").capitalize()
                yield title, "\n".join(notes), getattr(module, name)
                start = node.end_lineno


def cell(text: str) -> str:
    """Escape what Markdown would take for emphasis, a tag or a column."""
    plain = re.sub(r"`[^`]*`|[*<]", lambda m: m[0] if m[0][0] == "`" else f"\\{m[0]}", text)
    return plain.replace("|", "\\|")


def row(op: Schema) -> str:
    arguments = ", ".join([*op.inputs, *(f"{name}: number" for name in op.scalars)])
    attrs = f"[{', '.join(op.attrs)}]" if op.attrs else ""
    outputs = "" if op.outputs == ("out",) else f" -> {', '.join(op.outputs)}"
    flags = {"P": op.primitive, "E": op.elementwise, "I": op.in_place and not op.elementwise}
    marks = " ".join(letter for letter, holds in flags.items() if holds)
    return f"| `{op.name}{attrs}({arguments}){outputs}` | {marks} | {cell(op.meaning)} |"


def blocks() -> Iterator[str]:
    for chapter, module in CHAPTERS.items():
        yield from (f"## {chapter}", inspect.getdoc(module) or "")
        for title, notes, ops in families(module):
            yield from filter(None, (f"### {title}", notes))
            yield "\n".join(["| op | | meaning |", "|---|---|---|", *map(row, ops)])


def page() -> str:
    prose = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return prose + "\n\n".join([MARKER, *blocks()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
