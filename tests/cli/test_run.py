import pickle

import numpy as np
import pytest
import safetensors.numpy

import tenplug as tp
from tenplug.cli import main

A, B = np.float32([[1, 2], [3, 4], [5, 6]]), np.float32([[1, 0], [0, 1], [1, 1]])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command among some models and inputs, and return its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    x = tp.ones((5, 2))
    tp.export(lambda x: x * 2, x, "one.tplug")
    tp.export(lambda a, b: {"less": a - b, "file": a.sum(1)}, (x, x), "two.tplug")
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.savez("named.npz", b=B, a=A)
    np.savez_compressed("ordered.npz", A, B)
    safetensors.numpy.save_file({"a": A, "b": B}, "named.safetensors")

    def command(line):
        status = main(["run", *line.split()])
        printed = capsys.readouterr()
        return status, printed.err if status else printed.out

    return command


def test_results_are_printed(run):
    assert run("one.tplug a.npy") == (0, f"output: float32[3, 2]\n{A * 2}\n")


def test_describe_prints_the_signature(run):
    status, text = run("two.tplug --describe")
    assert status == 0
    assert "inputs:\n  a     float32[batch, 2]\n  b     float32[batch, 2]\noutputs:\n" in text
    assert "  file  float32[batch]\n" in text


@pytest.mark.parametrize(
    "inputs",
    [
        "a.npy b.npy",
        "b.npy a=a.npy",
        "named.npz",
        "ordered.npz",
        "named.safetensors",
        "b=named.npz a.npy --device reference",
    ],
)
def test_inputs_come_in_order_or_by_name(run, inputs):
    assert run(f"two.tplug -o out.npz {inputs}")[0] == 0
    with np.load("out.npz") as results:
        np.testing.assert_array_equal(results["less"], A - B, strict=True)
        np.testing.assert_array_equal(results["file"], A.sum(1), strict=True)


def test_results_go_to_npy_or_safetensors(run):
    assert run("one.tplug a.npy -o y.npy")[0] == run("one.tplug y.npy -o z.safetensors")[0] == 0
    np.testing.assert_array_equal(safetensors.numpy.load_file("z.safetensors")["output"], A * 4)


def test_an_updated_input_is_a_result_and_its_file_stays(run):
    tp.export(lambda total: total.add_(1).sum(), tp.ones((5, 2)), "count.tplug")
    assert run("count.tplug a.npy -o out.npz")[0] == 0
    with np.load("out.npz") as results:
        assert (results["total"].tolist(), results["output"]) == ((A + 1).tolist(), 27)
    np.testing.assert_array_equal(np.load("a.npy"), A)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A file was unpickled.",)


def test_mistakes_get_one_line(run, tmp_path):
    np.save("objects.npy", np.array([Trap()]))
    np.savez("objects.npz", x=np.array([Trap()]))
    np.save("double.npy", A.astype(float))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(Trap()))
    (tmp_path / "pickle.pt").write_bytes(pickle.dumps(Trap()))
    for name in ("a.npy", "named.npz", "one.tplug"):
        (tmp_path / f"cut-{name}").write_bytes((tmp_path / name).read_bytes()[:-9])
    tp.export(lambda x: x.to(tp.bfloat16), tp.ones((5, 2)), "half.tplug")
    for line, message in {
        "one.tplug": "missing x",
        "absent.tplug a.npy": "No such file",
        "cut-one.tplug a.npy": "cut short",
        "one.tplug absent.npy": "absent.npy",
        "one.tplug cut-a.npy": "cannot read cut-a.npy",
        "two.tplug cut-named.npz": "cannot read cut-named.npz",
        "one.tplug objects.npy": "cannot read objects.npy",
        "one.tplug objects.npz": "cannot read objects.npz",
        "one.tplug pickle.npy": "pickles are never loaded",
        "one.tplug pickle.pt": "it is a pickle",
        "one.tplug double.npy": "x must be float32",
        "one.tplug a.npy b.npy": "too many",
        "one.tplug y=a.npy": "no input 'y'",
        "two.tplug named.npz a=a.npy": "a is given twice",
        "two.tplug named.npz -o out.npy": "holds one array",
        "one.tplug a.npy -o out.txt": "must end in",
        "half.tplug a.npy -o out.npy": "cannot hold bfloat16",
        "one.tplug a.npy --describe": "takes no inputs",
    }.items():
        status, text = run(line)
        assert (status, text.count("\n")) == (1, 1), line
        assert text.startswith("tenplug: error: ")
        assert message in text
    assert not list(tmp_path.glob("out.*"))
