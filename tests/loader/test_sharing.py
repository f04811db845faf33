"""Finding the backend for another library's device memory."""

SHARING = """
class ToyHal(ToyHal, Sharing):
    dlpack_type = {}
    address = stream_handle = lend = adopt = None
"""


def test_the_backend_of_the_highest_priority_that_shares_the_type_is_loaded(box):
    box.install("other", 60, extra=SHARING.format(10))
    box.install("high", 50, extra=SHARING.format(2))
    box.install("low", 40, extra=SHARING.format(2))
    box.install("named", None, extra=SHARING.format(8))
    found = "[each and each.name for each in map(loader.sharing, (2, 8))]"
    outcome = box.evaluate(found)
    assert outcome.value == ["high", None]
    assert outcome.pid not in box.pids("other", "import") + box.pids("low", "import")
    assert not box.pids("named", "hal")
    assert box.evaluate("loader.sharing(2).name", "loader.load('low')").value == "low"


def test_a_hal_that_shares_must_say_what(box):
    box.install("toy", extra=SHARING.format(None))
    assert "expected int from Sharing.dlpack_type" in box.status("toy")["reason"]
