"""Do what a page tells its reader to, in the working directory: `follow_tutorial.py PAGE`.

| block | what happens |
|---|---|
| `sh` | Each line is run. It must succeed, or with `# fails` at its end, exit with status 1. |
| `text` | Each line must be part of what the block before it printed, spaces aside. |
| `diff` | It is applied to the file on its first line. Each hunk, up to an `@@`, must fit once. |
| `python` | It is run as a program. |
"""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

FENCED = re.compile(r"(?ms)^```(\w+)\n(.*?)^```$")


def run(command: str | list[str], expected: int = 0) -> str:
    print(f"$ {command if isinstance(command, str) else 'python'}", flush=True)
    done = subprocess.run(command, shell=isinstance(command, str), capture_output=True, text=True)
    output = done.stdout + done.stderr
    if done.returncode != expected:
        sys.exit(f"{output}\nIt exited with status {done.returncode}, not {expected}.")
    return output


def apply(diff: str) -> None:
    header, _, body = diff.partition("\n")
    path = Path(header.removeprefix("--- "))
    text = path.read_text()
    for hunk in body.split("@@\n"):
        lines = [line or " " for line in hunk.splitlines()]
        old, new = ("".join(f"{x[1:]}\n" for x in lines if x[0] != other) for other in "+-")
        if text.count(old) != 1:
            sys.exit(f"{path} has this {text.count(old)} times, not once:\n{old}")
        text = text.replace(old, new)
    path.write_text(text)


def expect(shown: str, output: str) -> None:
    for line in shown.splitlines():
        if " ".join(line.split()) not in " ".join(output.split()):
            sys.exit(f"{output}\nThe page shows this, which was not printed:\n{line}")


def main(page: str) -> None:
    output = ""
    for language, block in FENCED.findall(Path(page).read_text(encoding="utf-8")):
        match language:
            case "sh":
                output = "".join(run(x, int(x.endswith("# fails"))) for x in block.splitlines())
            case "python":
                output = run([sys.executable, "-c", block])
            case "diff":
                apply(block)
            case "text":
                expect(block, output)
            case _:
                sys.exit(f"{page}: a block of {language} cannot be checked.")


if __name__ == "__main__":
    main(*sys.argv[1:])
