"""Write the API reference in docs/api/ from the docstrings: `python docs/generate_api.py`."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import itertools
import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import tenplug as tp

FOLDER = Path(__file__).parent / "api"
WIDTH = 100
# The second line keeps ruff from formatting the signatures as if they were calls.
NOTICE = """\
<!-- Written by docs/generate_api.py. Edit the docstrings, and run it again. -->
<!-- fmt:off -->"""
UNDOCUMENTED = "**Undocumented.**"

# For the authors of backends. They are public although `tenplug.__all__` does not lead to them.
AUTHOR_MODULES = "tenplug.plugin", "tenplug.testing"
# These take the other convention's keywords, to accept them as synonyms or to explain the refusal.
SPELLING_PARAMETERS = "names", "foreign"
# Only tenplug makes these, so their constructors are no part of the API.
HANDED_OUT = "Device", "DType", "FunctionCtx", "Model"

INTRODUCTION = """\
Every public name, by module. A parameter before `/` is given by position, and one after `*` by
keyword. Most functions and methods also take `dim` for `axis` and `keepdim` for `keepdims`, or the
other way round; see [Functions and methods](../arrays.md#functions-and-methods)."""


def public_modules() -> list[ModuleType]:
    def with_children(module: ModuleType) -> Iterator[ModuleType]:
        yield module
        for name in sorted(module.__all__):
            if inspect.ismodule(child := getattr(module, name)):
                yield from with_children(child)

    roots = map(importlib.import_module, ("tenplug", *AUTHOR_MODULES))
    return [module for root in roots for module in with_children(root)]


def is_ours(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "tenplug"


@functools.cache
def public_classes() -> frozenset[type]:
    things = (getattr(module, name) for module in public_modules() for name in module.__all__)
    return frozenset(thing for thing in things if inspect.isclass(thing) and is_ours(thing))


# Docstrings of values, which Python does not keep


@functools.cache
def source_of(module: str) -> list[ast.stmt]:
    return ast.parse(inspect.getsource(sys.modules[module])).body


def value_docstrings(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    """Yield each name whose assignment is followed by a string, with that string."""
    for pair in itertools.pairwise(body):
        match pair:
            case (
                ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)),
                ast.Expr(ast.Constant(str(text))),
            ):
                yield name, text


def value_docstring(name: str, value: object) -> str | None:
    """Return the docstring from the module that assigns `value` to `name`, or to `name_`."""
    for spelling in (name, f"{name}_"):
        for path, module in sorted(sys.modules.items()):
            holds = path.startswith("tenplug.") and vars(module).get(spelling, module) is value
            if holds and (text := dict(value_docstrings(source_of(path))).get(spelling)):
                return text
    return None


def attribute_docstrings(cls: type) -> Iterator[tuple[str, str]]:
    for node in source_of(cls.__module__):
        if isinstance(node, ast.ClassDef) and node.name == cls.__name__:
            yield from value_docstrings(node.body)


# Markdown


def prose(docstring: str | None) -> str:
    """Return a docstring as Markdown, with sections such as `Args:` as lists."""

    def as_list(section: re.Match[str]) -> str:
        items = re.sub(r"(?m)^(\S[^:\n]*):", r"- `\1`:", textwrap.dedent(section[1]))
        return re.sub(r"(?m)^ +", "  ", items)

    text = inspect.cleandoc(docstring or UNDOCUMENTED)
    return re.sub(r"(?m)^(?:Args|Attributes):\n((?: {4}.*\n?)+)", as_list, text)


def literal(value: object) -> str:
    """Return a default value as it would be typed."""
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, tp.DType):
        return f"tp.{value}"
    if isinstance(value, tuple) and len(value) > 1:
        return f"({', '.join(map(literal, value))})"
    if isinstance(value, Mapping):
        return repr(dict(value))
    return value.__name__ if inspect.isroutine(value) else repr(value)


def signature(name: str, function: Callable[..., Any], *, bound: bool, typed: bool) -> str:
    """Return a call in a code block. Its text does not depend on the version of Python."""

    def annotation(mark: str, value: Any) -> str:
        absent = not typed or value is inspect.Parameter.empty
        return "" if absent else f"{mark}{getattr(value, '__forward_arg__', value)}"

    found = inspect.signature(function)
    parameters = list(found.parameters.values())
    if bound and parameters[0].kind is not parameters[0].VAR_POSITIONAL:
        del parameters[0]
    parts: list[str] = []
    for kind, group in itertools.groupby(parameters, lambda parameter: parameter.kind):
        stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(kind.name, "")
        if kind.name == "KEYWORD_ONLY" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        for each in group:
            if stars and each.name in SPELLING_PARAMETERS:
                continue
            kind_of_value = annotation(": ", each.annotation)
            equals = " = " if kind_of_value else "="
            default = "" if each.default is each.empty else equals + literal(each.default)
            parts.append(f"{stars}{each.name}{kind_of_value}{default}")
        if kind.name == "POSITIONAL_ONLY":
            parts.append("/")

    lines = [f"{name}("]
    for position, part in enumerate(parts, 1):
        part += "," if position < len(parts) else ""
        if position > 1 and len(lines[-1]) + len(part) >= WIDTH - 1:
            lines.append(f"    {part}")
        else:
            lines[-1] += f" {part}" if position > 1 else part
    result = annotation(" -> ", found.return_annotation).removesuffix(" -> None")
    return "\n".join(["```py", *lines]) + f"){result}\n```"


def members(cls: type, level: str, typed: bool) -> Iterator[str]:
    """Yield the entries of what a class has, apart from what a public base class documents."""
    inherited = {
        each for base in cls.__mro__[1:] if base in public_classes() for each in base.mro()
    }
    found: dict[str, Any] = {}
    for owner in reversed([each for each in cls.mro() if is_ours(each) and each not in inherited]):
        for name, member in vars(owner).items():
            if isinstance(member, property) or inspect.isfunction(inspect.unwrap(member)):
                found[name] = member
        found.update(attribute_docstrings(owner))

    public = sorted(name for name in found if name == "__call__" or not name.startswith("_"))
    for name in public:
        member = found[name]
        text = member if isinstance(member, str) else member.__doc__
        overrides = any(name in vars(base) for base in inherited)
        if not text and (overrides or name == "__call__"):
            continue
        names = [other for other in public if found[other] is member]
        names.sort(key=lambda other: other != getattr(member, "__name__", None))
        if name != names[0]:
            continue
        yield f"{level} " + ", ".join(f"`{cls.__name__}.{each}`" for each in names)
        if not isinstance(member, str | property):
            bound = not isinstance(member, staticmethod)
            yield signature(name, inspect.unwrap(member), bound=bound, typed=typed)
        yield prose(text)


def class_entry(path: str, cls: type, typed: bool) -> Iterator[str]:
    makers = [
        inspect.unwrap(vars(owner)[name])
        for owner in filter(is_ours, cls.mro())
        for name in ("__init__", "__new__")
        if name in vars(owner)
    ]
    if makers and cls.__name__ not in HANDED_OUT:
        yield signature(path, makers[0], bound=True, typed=typed)
    # Named tuples and dataclasses that have no docstring are given their signature as one.
    yield prose(None if str(cls.__doc__).startswith(f"{cls.__name__}(") else cls.__doc__)
    bases = [base for base in cls.mro()[1:] if base in public_classes()][:1]
    if bases := list(cls.__bases__) if issubclass(cls, BaseException) else bases:
        yield f"Extends {' and '.join(f'`{base.__name__}`' for base in bases)}."
    # The docstring of a layer says what it computes, so its `forward` needs none.
    if issubclass(cls, tp.nn.Module) and not cls.forward.__doc__:
        yield signature("forward", cls.forward, bound=True, typed=typed)
    yield from members(cls, "####", typed)


def module_page(module: ModuleType) -> Iterator[str]:
    typed = module.__name__ in AUTHOR_MODULES  # To a backend, the types are the contract.
    sections: dict[str, list[str]] = {
        title: [] for title in ("Modules", "Functions", "Classes", "Exceptions", "Values")
    }
    for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
        thing, path = getattr(module, name), f"tp{module.__name__.removeprefix('tenplug')}.{name}"
        path = f"{module.__name__}.{name}" if typed else path
        heading = f"### `{name}`"
        if inspect.ismodule(thing):
            sections["Modules"].append(f"[`{name}`]({page_name(thing)})")
        elif thing is tp.Tensor:
            sections["Classes"] += heading, "See [its page](Tensor.md)."
        elif not is_ours(thing) or not callable(thing):
            sections["Values"] += heading, prose(value_docstring(name, thing))
        elif inspect.isclass(thing):
            title = "Exceptions" if issubclass(thing, BaseException) else "Classes"
            sections[title] += heading, *class_entry(path, thing, typed)
        else:
            call = signature(path, thing, bound=False, typed=typed)
            sections["Functions"] += heading, call, prose(thing.__doc__)

    yield from (f"# `{module.__name__}`", prose(module.__doc__))
    if children := sections.pop("Modules"):
        yield f"Its modules: {', '.join(children)}."
    for title, entries in sections.items():
        if entries:
            yield from (f"## {title}", *entries)


def page_name(module: ModuleType) -> str:
    return f"{module.__name__.removeprefix('tenplug.')}.md"


def index_page(modules: list[ModuleType]) -> Iterator[str]:
    listed: list[tuple[str, str, object]] = [(m.__name__, page_name(m), m) for m in modules]
    listed.insert(1, ("tenplug.Tensor", "Tensor.md", tp.Tensor))
    rows = [
        f"| [`{name}`]({page}) | {prose(thing.__doc__).splitlines()[0]} |"
        for name, page, thing in listed
    ]
    yield from (
        "# API reference",
        INTRODUCTION,
        "\n".join(["| page | covers |", "|---|---|", *rows]),
    )


def pages() -> dict[str, str]:
    """Return the text of each page by its file name."""
    modules = public_modules()
    tensor = "# `tenplug.Tensor`", prose(tp.Tensor.__doc__), *members(tp.Tensor, "##", False)
    blocks = {"README.md": index_page(modules), "Tensor.md": iter(tensor)}
    blocks |= {page_name(module): module_page(module) for module in modules}
    return {name: "\n\n".join([NOTICE, *each]) + "\n" for name, each in blocks.items()}


def undocumented(page: str) -> list[str]:
    """Return the headings of the entries on a page that have no docstring."""
    entries = re.split(r"(?m)^#+ ", page)
    return [entry.partition("\n")[0] for entry in entries if UNDOCUMENTED in entry]


def main() -> None:
    written = pages()
    FOLDER.mkdir(exist_ok=True)
    for path in FOLDER.glob("*.md"):
        path.unlink()
    for name, text in written.items():
        (FOLDER / name).write_text(text, encoding="utf-8")
    missing = [f"{name}: {each}" for name, text in written.items() for each in undocumented(text)]
    if missing:
        sys.exit("\n  ".join(["These have no docstring:", *missing]))


if __name__ == "__main__":
    main()
