"""The README and every page under docs/: examples run, links resolve, the reference is current."""

import collections
import functools
import re
import textwrap
from pathlib import Path

import pytest
from docs import generate_api, generate_contract

import tenplug as tp
from tenplug.plugin import ARRAY_OPS, NN_OPS

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "plugins/*/README.md")
    for path in ROOT.glob(pattern)
)
FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")

TUTORIAL = "docs/write-a-backend.md"  # It installs what it makes, so `nox -s tutorial` runs it.
NEED_THE_CPU_PLUGIN = {"docs/backends.md", "docs/hal.md"}
# The start of the one warning that a page means to cause. Any other fails its test.
WARNINGS = {"docs/backends.md": "cuda is not"}


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def python_of(page):
    blocks = FENCED.findall(read(page))
    return "".join(textwrap.dedent(code) for language, code in blocks if language == "python")


def anchors(page):
    """Return the fragments that GitHub gives to the headings of a page."""
    headings = re.findall(r"(?m)^#+ (.*)", FENCED.sub("", read(page)))
    slugs = collections.Counter(re.sub(r"[^\w -]", "", each.lower()) for each in headings)
    return {
        slug.replace(" ", "-") + (f"-{repeat}" if repeat else "")
        for slug, count in slugs.items()
        for repeat in range(count)
    }


@pytest.mark.parametrize("page", [p for p in PAGES if python_of(p) and p != TUTORIAL])
def test_the_examples_of_a_page_run_as_one_program(page, program, tmp_path, monkeypatch):
    if page in NEED_THE_CPU_PLUGIN and tp.backend().name != "cpu":
        pytest.skip("This page names the CPU backend.")
    monkeypatch.chdir(tmp_path)
    environment = {"PYTHONWARNINGS": f"ignore:{WARNINGS[page]}"} if page in WARNINGS else {}
    program("del np, tp  # A page imports what it uses.\n" + python_of(page), **environment)


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_lead_to_files_and_headings(page):
    text = re.sub(r"`[^`]*`", "", FENCED.sub("", read(page)))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", text):
        path, _, fragment = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (fragment and fragment not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.fixture(scope="module")
def reference():
    return generate_api.pages()


def test_the_api_reference_is_current(reference):
    committed = {path.name: read(path) for path in generate_api.FOLDER.glob("*.md")}
    stale = [name for name in committed | reference if committed.get(name) != reference.get(name)]
    assert stale == [], "Run python docs/generate_api.py"


def test_the_contracts_page_is_current_and_has_every_op():
    page = generate_contract.page()
    assert read("docs/contract.md") == page, "Run python docs/generate_contract.py"
    listed = re.findall(r"(?m)^\| `(\w+)", page.partition(generate_contract.MARKER)[2])
    assert sorted(listed) == sorted([*ARRAY_OPS, *NN_OPS])


def test_every_public_name_has_a_docstring(reference):
    assert [name for page in reference.values() for name in generate_api.undocumented(page)] == []


def test_every_public_name_is_in_the_reference(reference):
    for module in generate_api.public_modules():
        page = reference[generate_api.page_name(module)]
        assert [name for name in module.__all__ if f"`{name}`" not in page] == []
    methods = [name for name in dir(tp.Tensor) if not name.startswith("_")]
    assert [name for name in methods if f"`Tensor.{name}`" not in reference["Tensor.md"]] == []


def test_a_missing_docstring_is_found(monkeypatch):
    monkeypatch.setattr(tp.optim.SGD, "__doc__", None)
    monkeypatch.setattr(tp.optim.Optimizer.zero_grad, "__doc__", None)
    page = generate_api.pages()["optim.md"]
    assert generate_api.undocumented(page) == ["`Optimizer.zero_grad`", "`SGD`"]


def test_the_names_that_are_said_to_be_absent_are():
    section = read("docs/pytorch.md").partition("## What is absent")[2]
    rows = re.findall(r"(?m)^\| `(tp[\w.]*)` \| (.*) \|$", section)
    assert len(rows) > 10
    for path, names in rows:
        owner = functools.reduce(getattr, path.split(".")[1:], tp)
        assert set(re.findall(r"`(\w+)`", names)) & set(dir(owner)) == set(), path
