"""docs/support.md and its generator."""

import pytest
from docs import generate_support as support

import tenplug as tp
from tenplug.plugin import ARRAY_OPS, NN_OPS

PAGE = support.PAGE.read_text("utf-8")


@pytest.fixture(scope="module")
def cpu(kit):
    if "cpu" not in [backend.name for backend in tp.backends()]:
        pytest.skip("The CPU plugin is not installed.")
    return kit.report("cpu", "--jobs", "2")


def test_the_cpu_column_is_true(cpu):
    heading, cells = support.column(cpu)
    published = support.read(PAGE)[heading]
    assert cells["verdict"] == "passes"
    assert {**cells, "device": ""} == {**published, "device": ""}, "Run docs/generate_support.py"


def test_the_page_is_as_the_generator_writes_it_with_every_op_in_every_column():
    columns = support.read(PAGE)
    assert support.write(columns) == PAGE
    for cells in columns.values():
        assert all(cells[support.label(op)] for op in (*ARRAY_OPS, *NN_OPS))


def test_a_report_replaces_only_the_column_of_its_backend(cpu):
    before = support.read(PAGE)
    page = support.updated(PAGE, {**cpu, "backend": "toy", "emulated": True})
    assert support.read(page).keys() == {*before, "toy (emulated)"}
    after = support.read(support.updated(page, {**cpu, "backend": "toy", "version": "2"}))
    assert after.pop("toy")["version"] == "2"
    assert after == before


def test_a_cell_names_the_dtypes_that_take_another_route():
    dtypes = {"float32": "native", "float64": "host", "complex64": "host", "complex128": "host"}
    assert support.cell({"status": "native", "dtypes": dtypes}) == "native; host: float64, complex"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"complete": false, "depth": "standard"}', "a column needs the whole kit"),
        ('{"complete": true, "depth": "quick"}', "a column needs the whole kit"),
        ("[]", "is not a report of tenplug check"),
        ("", "Expecting value"),
    ],
)
def test_anything_but_a_whole_report_is_refused(text, complaint, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(support, "PAGE", tmp_path / "support.md")
    support.PAGE.write_text(PAGE, "utf-8")
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(SystemExit):
        support.main([str(tmp_path / "report.json")])
    assert complaint in capsys.readouterr().err
    assert support.PAGE.read_text("utf-8") == PAGE
