import json

import tenplug as tp


def test_ops_are_listed_with_their_memory_and_fallbacks(tmp_path):
    x = tp.ones(256, device="bare")
    with tp.profile() as outer:
        x += x
        with tp.profile() as inner:
            x.relu()
    x.exp()
    assert [(e.name, e.route, e.nbytes) for e in outer.events] == [
        ("add", "host", 0),
        ("relu", "decomposed", 1024),
    ]
    assert (outer.fallbacks, inner.fallbacks) == ({"add": 1, "maximum": 1}, {"maximum": 1})
    header, row, summary = str(inner).splitlines()
    assert header.split()[:4] == ["op", "device", "route", "calls"]
    assert row.split()[:4] + row.split()[-2:] == ["relu", "bare:0", "decomposed", "1", "1.0", "KiB"]
    assert summary.endswith("Host fallbacks: maximum (1).")

    outer.export_chrome_trace(tmp_path / "trace.json")
    first, second = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (first["name"], first["ph"], first["args"]["shapes"]) == ("add", "X", [[256], [256]])
    assert first["ts"] < first["ts"] + first["dur"] <= second["ts"]


def test_an_empty_profile_prints():
    assert str(tp.profile()).endswith("0 ops in 0.000 ms. Host fallbacks: none.")
