"""The plugin's declarations of CANN, and the tool that holds them to Huawei's headers."""

import importlib.util
import re
import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(
    str(Path(__file__).parents[2] / "plugins/backend-ascend/tools/check_declarations.py")
)
TABLES, check = TOOL["TABLES"], TOOL["check"]

OPERATOR = """
aclnnStatus aclnnToyGetWorkspaceSize(const aclTensor* self, /* a note */ const aclTensor *other,
    int64_t dim, aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);
aclnnStatus aclnnToy(void* workspace, uint64_t size, aclOpExecutor* executor, aclrtStream stream);
"""


@pytest.fixture(scope="module")
def runtime_headers():
    if not (wheel := importlib.util.find_spec("torch_npu")):
        pytest.skip("`nox -s ascend` installs torch-npu, for its headers.")
    return [Path(wheel.origin).parent / "include/acl"]


def test_the_runtime_is_declared_as_in_huaweis_headers(runtime_headers):
    assert check("runtime", runtime_headers) == ([], [])


def test_each_kind_of_mistake_about_the_runtime_is_found(runtime_headers, tmp_path):
    table = (TABLES / "runtime.def").read_text()
    mistakes = {
        "aclError": ("TYPE(aclError, int)", "TYPE(aclError, long)"),
        "ACL_BF16": ("ACL_BF16, 27", "ACL_BF16, 28"),
        "ACL_HBM_MEM": ("aclrtMemAttr, ACL_HBM_MEM", "aclFormat, ACL_HBM_MEM"),
        "aclrtGetDeviceCount": ("uint32_t* count", "int32_t* count"),
        "aclrtGetMemInfo": ("size_t* free, size_t* total", "size_t* total, size_t* free"),
        # Both are void*, so only the names tell.
        "aclrtRecordEvent": (
            "aclrtEvent event, aclrtStream stream",
            "aclrtStream stream, aclrtEvent event",
        ),
    }
    for right, wrong in mistakes.values():
        table = table.replace(right, wrong)
    (tmp_path / "runtime.def").write_text(table)
    differences, _ = check("runtime", runtime_headers, tmp_path)
    assert set(re.findall(r"\bacl\w+|\bACL_\w+", " ".join(differences))) >= mistakes.keys()


def test_the_table_of_aclnn_is_the_one_that_was_checked():
    recorded = (TABLES / "aclnn.sha256").read_text().split()[0]
    assert TOOL["digest"](TABLES / "aclnn.def") == recorded, (
        "aclnn.def has changed. Run `check_declarations.py aclnn FOLDER... --record`."
    )


@pytest.mark.parametrize(
    ("declared", "difference"),
    [
        ("aclTensor* self, aclTensor* other, int64_t dim, aclTensor* out", None),
        (
            "aclTensor* other, aclTensor* self, int64_t dim, aclTensor* out",
            "takes ['self', 'other'",
        ),
        ("aclTensor* self, aclTensor* other, int dim, aclTensor* out", "the types of"),
        ("aclTensor* self, aclTensor* other, int64_t dim", "the types of"),
    ],
)
def test_an_operator_is_held_to_its_header(tmp_path, declared, difference):
    files = {
        "acl/acl.h": "#include <stdint.h>\ntypedef void* aclrtStream;",
        "aclnn/acl_meta.h": "typedef int32_t aclnnStatus; struct aclTensor; struct aclOpExecutor;",
        "ops/aclnn_toy.h": OPERATOR,
        "aclnn.def": f"OPERATOR(Toy, {declared})\nOPERATOR(Absent, aclTensor* out)\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    differences, absent = check("aclnn", [tmp_path], tmp_path)
    assert [difference in each for each in differences] == [True] * bool(difference)
    assert absent[-1] == "aclnnAbsent is not declared."
