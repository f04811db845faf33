"""Hold one of the plugin's tables of declarations to Huawei's headers.

    python tools/check_declarations.py runtime FOLDER...
    python tools/check_declarations.py aclnn FOLDER... [--record]

The folders are searched for headers: a CANN installation will do, or checkouts of its sources. The
compiler compares types, `const` aside, and the values of constants. The names and the order of the
parameters are compared as text. Every prototype that is found must agree.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

TABLES = Path(__file__).resolve().parents[1] / "csrc" / "cann"

_INCLUDED = {"runtime": ["acl/acl.h"], "aclnn": ["acl/acl.h", "aclnn/acl_meta.h"]}
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_ENTRY = re.compile(r"^(\w+)\((.*?)\)$", re.DOTALL | re.MULTILINE)
_PROTOTYPE = re.compile(r"((?:const\s+)?\w+[\s*]+)(acl\w+)\s*\(([^(){};]*)\)\s*;")

_PRELUDE = """
#include <cstdint>
#include <type_traits>

template <class T> struct Bare { using type = T; };
template <class T> using bare = typename Bare<std::remove_const_t<T>>::type;
template <class T> struct Bare<T*> { using type = bare<T>*; };
template <class R, class... P> struct Bare<R(P...)> { using type = bare<R>(bare<P>...); };
template <class A, class B> constexpr bool same = std::is_same_v<bare<A>, bare<B>>;
"""


class Function(NamedTuple):
    result: str
    parameters: list[str]
    named: int = 0  # How many of the first parameters must have Huawei's names.
    source: Path | None = None


def digest(table: Path) -> str:
    return hashlib.sha256(table.read_text().encode()).hexdigest()


def _split(text: str) -> list[str]:
    return [" ".join(each.split()) for each in text.split(",") if each.strip() not in ("", "void")]


def _names(parameters: list[str]) -> list[str]:
    return [re.findall(r"\w+", each)[-1] for each in parameters]


def _read(table: Path) -> tuple[list[str], dict[str, Function]]:
    """Return the assertions about a table's types and constants, and its functions."""
    assertions, functions = [], {}
    for macro, text in _ENTRY.findall(_COMMENT.sub("", table.read_text())):
        match macro, _split(text):
            case "TYPE", [name, meaning]:
                assertions.append(f'std::is_same_v<{name}, {meaning}>, "{name}"')
            case "OPAQUE", [name]:
                assertions.append(f'std::is_class_v<{name}>, "{name}"')
            case "ENUM", [name]:
                assertions.append(f'std::is_enum_v<{name}> && sizeof({name}) == 4, "{name}"')
            case "CONSTANT", [kind, name, value]:
                belongs = f"!std::is_enum_v<{kind}> || same<decltype({name}), {kind}>"
                assertions.append(f'{name} == {value} && ({belongs}), "{name}"')
            case "FUNCTION", [result, name, *given]:
                functions[name] = Function(result, given, len(given))
            case "OPERATOR", [name, *given]:
                planning = [*given, "uint64_t*", "aclOpExecutor**"]
                running = ["void*", "uint64_t", "aclOpExecutor*", "aclrtStream"]
                planner = Function("aclnnStatus", planning, len(given))
                functions[f"aclnn{name}GetWorkspaceSize"] = planner
                functions[f"aclnn{name}"] = Function("aclnnStatus", running)
            case _:
                raise SystemExit(f"{table}: cannot read {macro}({text}).")
    return assertions, functions


def _headers(folders: list[Path]) -> Iterator[Path]:
    for folder in folders:
        for parent, _, files in os.walk(folder):
            names = sorted(name for name in files if re.fullmatch(r"acl\w*\.h", name))
            yield from filter(Path.is_file, (Path(parent, name) for name in names))


def _prototypes(headers: list[Path]) -> dict[str, list[Function]]:
    found = defaultdict(list)
    for header in headers:
        text = _COMMENT.sub("", header.read_text(errors="replace"))
        for result, name, parameters in _PROTOTYPE.findall(text):
            if result.strip() != "return":
                found[name].append(Function(result, _split(parameters), source=header))
    return found


def _compile(assertions: list[str], included: list[str], headers: list[Path]) -> list[str]:
    """Return the compiler's complaints."""
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"]
    for name in included:
        header = next((path for path in headers if path.match(name)), None)
        if header is None:
            return [f"{name} is in none of the folders."]
        command.append(f"-I{header.parents[1]}")
    lines = [f'#include "{name}"' for name in included]
    lines += [_PRELUDE, *(f"static_assert({each});" for each in assertions)]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    errors = re.findall(r"error: (.*)", result.stderr)
    return errors or [result.stderr] * bool(result.returncode)


def check(part: str, folders: list[Path], tables: Path = TABLES) -> tuple[list[str], list[str]]:
    """Return how the headers differ from a table, and the operators that they do not declare."""
    assertions, functions = _read(tables / f"{part}.def")
    headers = list(_headers(folders))
    prototypes, differences, absent = _prototypes(headers), [], []
    for name, ours in functions.items():
        declared = f"{ours.result}({', '.join(ours.parameters)})"
        if not name.startswith("aclnn"):
            assertions.append(f'same<decltype({name}), {declared}>, "the types of {name}"')
        if name not in prototypes:
            (absent if name.startswith("aclnn") else differences).append(f"{name} is not declared.")
        for theirs in prototypes.get(name, ()):
            # An operator's header may need others that only its own build has, so it is quoted.
            quoted = f"{theirs.result}({', '.join(theirs.parameters)})"
            assertions.append(f'same<{quoted}, {declared}>, "the types of {name}"')
            wanted, given = (_names(each.parameters[: ours.named]) for each in (theirs, ours))
            if wanted != given:
                differences.append(f"{name} takes {wanted} in {theirs.source}, not {given}.")
    return [*differences, *_compile(assertions, _INCLUDED[part], headers)], absent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=_INCLUDED)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument(
        "--record", action="store_true", help="keep the hash of a table that passes"
    )
    arguments = parser.parse_args()
    differences, absent = check(arguments.part, arguments.folders)
    print(*differences, *absent, sep="\n", end="\n" * bool(differences or absent))
    if differences or (absent and arguments.record):
        return 1
    table = TABLES / f"{arguments.part}.def"
    print(f"{table.name} agrees with the headers{', as far as they go' * bool(absent)}.")
    if arguments.record:
        table.with_suffix(".sha256").write_text(f"{digest(table)}  {table.name}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
