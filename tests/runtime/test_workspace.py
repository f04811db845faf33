import numpy as np
import pytest

import tenplug as tp


def test_feeding_and_fetching_copy():
    workspace, array = tp.Workspace(), np.ones(3)
    workspace.feed_tensor("x", array)
    array[0] = workspace.fetch_tensor("x")[1] = 5
    assert workspace.fetch_tensor("x").tolist() == [1, 1, 1]


def test_the_dtype_is_the_tensors_then_the_arguments_then_the_arrays_then_float32():
    workspace, array = tp.Workspace(), np.ones(2, np.int16)
    workspace.create_tensor("typed", dtype=tp.float64)
    workspace.create_tensor("untyped")
    feeds = [
        ("typed", array, tp.int8),
        ("untyped", array, "int8"),
        ("array", array),
        ("list", [1, 2]),
    ]
    assert [workspace.feed_tensor(*feed).dtype for feed in feeds] == [
        tp.float64,
        tp.int8,
        tp.int16,
        tp.float32,
    ]
    workspace.reset_tensor("typed")
    assert workspace.has_tensor("typed")
    assert workspace.feed_tensor("typed", array).dtype is tp.int16


def test_the_device_is_the_scopes_unless_the_cpu_is_enforced():
    workspace = tp.Workspace()
    with tp.device("deferred:1") as device:
        assert workspace.feed_tensor("x", tp.ones(4, device="cpu")).device is device
        assert workspace.feed_tensor("y", [1], enforce_cpu=True).device is tp.device("cpu")
    workspace.set_alias("x", "z")
    assert (workspace.memory_allocated(), workspace.memory_allocated(device)) == (20, 16)


def test_aliases_and_merged_workspaces_share_their_tensors():
    weights, workspace = tp.Workspace(), tp.Workspace()
    weights.merge_from(workspace.merge_from(weights))
    weights.feed_tensor("w", 1)
    workspace.set_alias("w", "v")
    workspace.feed_tensor("v", 2)
    workspace.feed_tensor("own", 3)
    with pytest.raises(ValueError, match="only name of another tensor"):
        workspace.set_alias("w", "own")
    workspace.clear()
    assert (weights.fetch_tensor("w"), weights.tensors, workspace.tensors) == (2, ["w"], [])


def test_mistakes_are_explained_and_leave_nothing_behind():
    workspace = tp.Workspace()
    workspace.create_tensor("logits")
    with pytest.raises(KeyError, match="Did you mean 'logits'"):
        workspace.fetch_tensor("logit")
    with pytest.raises(ValueError, match="holds no data"):
        workspace.fetch_tensor("logits")
    with pytest.raises(tp.DTypeError):
        workspace.feed_tensor("text", "abc")
    assert workspace.tensors == ["logits"]


def test_as_default_nests():
    original = tp.get_workspace()
    with tp.Workspace().as_default() as outer:
        with tp.Workspace().as_default() as inner:
            assert tp.get_workspace() is inner
        assert tp.get_workspace() is outer
    assert tp.get_workspace() is original
