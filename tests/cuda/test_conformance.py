"""The conformance kit, and then NVIDIA's own NVRTC on the kernels that the kit has run."""

import json
import os
import re
import subprocess
import sys

import pytest

from tenplug.plugin import ARRAY_OPS, DTYPES, NN_OPS

COMPILE = r"""
import sys
from tenplug_cuda._nvrtc import nvrtc
from tenplug_cuda._sources import source_of

oldest, *_, newest = nvrtc().architectures
for number, body in enumerate(sys.stdin.read().splitlines()):
    # In turn: the oldest architecture, Hopper, the newest, and PTX for one that is newer still.
    image = nvrtc().compile(*source_of(body), (oldest, 90, newest, newest + 1)[number % 4])
    assert image.code.startswith(b"//" if number % 4 == 3 else b"\x7fELF"), body
    assert image.symbol.encode() in image.code, body
print(number + 1, "libnvrtc-builtins" in open("/proc/self/maps").read())
"""

STORES = r"""
import re
from tenplug_cuda._nvrtc import nvrtc
from tenplug_cuda._sources import source_of

for body in (
    "Map<Add, Nest<3, 4, 2, 0b111>, float32, float32, float32>",
    "Map<Relu, Nest<2, 8, 2, 0b11>, bfloat16, bfloat16>",
):
    ptx = nvrtc().compile(*source_of(body), max(nvrtc().architectures) + 1).code.decode()
    print(*{".v4." in access for access in re.findall(r"(?:ld|st)[.]global\S+", ptx)})
"""

# The kit has too few lengths of attention, and no product large enough, to be padded.
PADDED = """
import tenplug as tp
tp.use_deterministic_algorithms(True)
x = tp.ones((1, 1, 9, 8), dtype=tp.float16)
assert tp.nn.functional.scaled_dot_product_attention(x, x, x).mean().item() == 1
x = tp.ones((128, 4099), dtype=tp.float16)
assert (x[:, :128] @ x).min().item() == 128
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """Return the kit's report, and the body of each kernel that the stand-in compiled for it."""
    folder = tmp_path_factory.mktemp("kit")
    (names := folder / "names").touch()
    variables = {**os.environ, "TENPLUG_CACHE_DIR": str(folder), "STANDIN_NAMES": str(names)}
    command = sys.executable, "-m", "tenplug", "check", "cuda", "--json", "--jobs", "2"
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.stdout, done.stderr
    (folder / "report.json").write_text(done.stdout)  # To be read after a failure.
    subprocess.run([sys.executable, "-c", PADDED], env=variables, check=True)
    bodies = re.findall(r"tenplug::run<(.+)>", names.read_text())
    return json.loads(done.stdout), sorted(set(bodies))


@pytest.fixture
def bodies(kit, emulated):
    if not emulated:
        pytest.skip("On a GPU, the kit itself has used NVIDIA's NVRTC.")
    return kit[1]


def with_nvidias_nvrtc(script, given=""):
    """Return the words that a script prints."""
    variables = {**os.environ, "TENPLUG_CUDA_LIBRARIES": ""}
    command = sys.executable, "-c", script
    done = subprocess.run(command, input=given, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def names_in(body):
    return re.findall(r"\b[A-Z]\w+", body)


def test_the_kit_passes(kit, emulated):
    report, _ = kit
    assert report["failures"] == []
    assert report["passed"] and report["complete"] and report["emulated"] == emulated
    assert {section["status"] for section in report["sections"].values()} == {"passed"}


def test_only_factorisations_leave_the_device(kit):
    schemas = ARRAY_OPS | NN_OPS
    found = {op: each["status"] for op, each in kit[0]["ops"].items() if not schemas[op].host}
    # cuDNN has no attention in full precision.
    assert {op for op, status in found.items() if status != "native"} <= {
        "attention",
        "attention_backward",
    }
    assert set(found.values()) <= {"native", "decomposed"}


def test_the_kit_reaches_every_template(bodies):
    from tenplug_cuda._sources import _headers

    structs = re.split(r"\nstruct ", "\n".join(_headers().values()))[1:]
    marks = r"operator\(\)\(Grid|static [\w ]+ (of|lift)\("
    templates = {text.split()[0] for text in structs if re.search(marks, text.split("\n};")[0])}
    assert len(templates) > 90
    assert templates - {name for body in bodies for name in names_in(body)} == set()


def test_nvidias_nvrtc_compiles_every_template_and_dtype(bodies):
    """Each template, and each kind of kernel in each of its dtypes."""
    seen, chosen = set(), []
    for body in bodies:
        dtypes = DTYPES.keys() & re.findall(r"\w+", body)
        features = {*names_in(body), *((body.partition("<")[0], dtype) for dtype in dtypes)}
        if features - seen:
            seen |= features
            chosen.append(body)
    assert with_nvidias_nvrtc(COMPILE, "\n".join(chosen)) == [str(len(chosen)), "True"]


def test_whole_tensors_move_only_as_vectors():
    assert with_nvidias_nvrtc(STORES) == ["True", "True"]
