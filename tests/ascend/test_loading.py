"""Finding CANN, and saying why it cannot be used."""

import json
import shutil
from pathlib import Path

import pytest
from tests.ascend import standin

FAILING_OVER = """
    import json
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        total = tp.ones(3).sum().item()
    (status,) = (each for each in tp.backends() if each.name == "ascend")
    assert total == 3 and tp.backend().name != "ascend"
    assert len(caught) == 1 and status.reason in str(caught[0].message)
    print(json.dumps([status.state, status.reason, status.fix]))
"""


@pytest.fixture
def why_not(playing):
    return lambda **options: json.loads(playing(FAILING_OVER, TENPLUG_STRICT=None, **options))


def installed_copy(folder):
    """Return a root of CANN at `folder`, and the variables that set_env.sh would set for it."""
    variables = standin.environment()
    shutil.copytree(variables["ASCEND_HOME_PATH"], folder, symlinks=True)
    return {"LD_LIBRARY_PATH": f"{folder}/lib64:{folder}/driver", "ASCEND_HOME_PATH": folder}


@pytest.mark.parametrize(
    ("options", "state", "cause"),
    [
        ({"ASCEND_HOME_PATH": "/nonexistent"}, "no driver", "CANN was not found"),
        ({"driver": False}, "no driver", "the Ascend driver was not found"),
        ({"fail": "aclrtGetDeviceCount:1"}, "no driver", "the Ascend driver does not answer"),
        ({"devices": 0}, "no device", "there is no Ascend device"),
        ({"fail": "aclInit:1"}, "broken", "aclInit failed with error 500000. CANN says: EE1001"),
        ({"layout": "none"}, "broken", "CANN has no operators"),
        ({"missing": "aclrtStreamQuery"}, "wrong version", "aclrtStreamQuery is missing"),
    ],
    ids=str,
)
def test_the_loader_fails_over_and_says_what_is_missing(why_not, options, state, cause):
    found, reason, fix = why_not(**options)
    assert found == state and cause in reason and "set_env.sh" in fix


@pytest.mark.parametrize("chip", ["Ascend310P3", "Ascend910B"])
def test_another_chip_is_refused(why_not, chip):
    state, reason, _ = why_not(soc=chip)
    assert state == "wrong version" and chip in reason


def test_hiding_every_device_is_named_as_the_cause(why_not):
    state, _, fix = why_not(ASCEND_RT_VISIBLE_DEVICES="7")
    assert state == "no device" and "ASCEND_RT_VISIBLE_DEVICES, which is '7'" in fix


def test_a_library_that_does_not_load_is_named(why_not, tmp_path):
    variables = installed_copy(tmp_path / "cann")
    (tmp_path / "cann/lib64/libnnopbase.so").unlink()
    state, reason, fix = why_not(**variables)
    assert state == "broken" and "libnnopbase.so was not found" in reason and "set_env.sh" in fix


def test_an_old_cann_is_refused(why_not, tmp_path):
    variables = installed_copy(tmp_path / "cann")
    (info,) = tmp_path.glob("cann/*-linux/ascend_toolkit_install.info")
    info.write_text("package_name=Ascend-cann-toolkit\nversion=8.0.RC3\n")
    state, reason, _ = why_not(**variables)
    assert state == "wrong version" and "is CANN 8.0.RC3, and 8.1 or newer" in reason


def test_a_version_that_cannot_be_read_is_no_obstacle(playing, tmp_path):
    variables = installed_copy(tmp_path / "cann")
    (info,) = tmp_path.glob("cann/*-linux/ascend_toolkit_install.info")
    info.unlink()
    info.mkdir()  # Not even root can read that.
    assert playing("print(tp.ones(3).sum().item())", **variables) == "3.0"


def test_kernels_that_cann_could_not_find_are_noticed_beforehand(why_not, tmp_path):
    variables = installed_copy(tmp_path / "cann")
    (tmp_path / "cann/opp").mkdir(exist_ok=True)
    (tmp_path / "set_env.sh").touch()
    _, reason, fix = why_not(**variables)
    assert "ASCEND_OPP_PATH is not set" in reason and "set_env.sh`" in fix


@pytest.mark.skipif(Path("/usr/local/Ascend").exists(), reason="The system's CANN comes first.")
def test_cann_is_found_in_the_users_home(playing, tmp_path):
    variables = installed_copy(tmp_path / "Ascend/ascend-toolkit/latest")
    variables |= {"ASCEND_HOME_PATH": None, "HOME": tmp_path}
    assert playing("print(tp.ones(3).sum().item())", **variables) == "3.0"


def test_the_split_layout_has_the_operators_of_every_library(playing):
    script = """
        x = tp.ones((1, 1, 2, 2))
        print((x + x).sum().item(), (x @ x).sum().item())
        F.scaled_dot_product_attention(x, x, x)
        print(cann().standin_calls(b"aclnnFlashAttentionScore"))
    """
    assert playing(script, layout="split").split() == ["8.0", "8.0", "1"]


def test_a_missing_operator_turns_off_its_op_alone(playing):
    script = """
        x = tp.asarray([0.0, 1.0])
        print(x.sin().tolist()[0], (x + 1).tolist(), x.relu().tolist(), tp.fallbacks())
    """
    found = playing(script, missing="aclnnSin,aclnnRelu", TENPLUG_FALLBACK="allow")
    assert found == "0.0 [1.0, 2.0] [0.0, 1.0] {'sin': 1}"


def test_devices_are_described_without_starting_cann_here(playing):
    script = """
        found = hal.get_device_properties(2)
        print(hal.device_count(), found.name, found.architecture, found.cann_version)
        print(found.total_memory, found.free_memory, cann().standin_calls(b"aclInit"))
        kept = tp.empty(2**24, dtype=tp.uint8, device="ascend:2")
        print(2**26 - hal.get_device_properties(2).free_memory >= 2**24)
        print(hal.get_device_properties(0).free_memory)
    """
    assert playing(script, devices=3, memory=2**26, soc="Ascend910_9391").splitlines() == [
        "3 Ascend910_9391 (emulated) atlas_a3 8.1.RC1",
        f"{2**26} {2**26} 0",
        "True",
        f"{2**26}",
    ]


def test_a_device_that_does_not_open_leaves_the_others_listed(playing):
    script = "print([hal.get_device_properties(i).free_memory for i in range(2)])"
    assert playing(script, fail="aclrtSetDevice:1", memory=2**26) == f"[None, {2**26}]"
