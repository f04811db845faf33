import pytest

from tenplug import hal
from tenplug.plugin import BackendUnavailable
from tenplug_cpu._isa import choose_isa

X86 = ["baseline", "avx2", "avx512"]
HASWELL = ["sse2", "avx", "avx2", "fma", "f16c"]


def test_each_usable_instruction_set_can_be_forced(python):
    script = """
        import sys
        total = tp.sum(tp.ones((70, 70)) @ tp.ones((70, 70))).item()
        loaded = [name for name in sys.modules if name.startswith("tenplug_cpu._native_")]
        print(hal.get_device_properties().architecture, total, *loaded)
    """
    for isa in hal.get_device_properties().instruction_sets:
        printed = python(script, TENPLUG_CPU_ISA=f" {isa.upper()} ")
        assert printed == f"{isa} 343000.0 tenplug_cpu._native_{isa}"


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        (["sse2", "avx", "avx2"], "baseline"),
        (HASWELL, "avx2"),
        ([*HASWELL, "avx512f"], "avx2"),
        ([*HASWELL, "avx512f", "avx512bw", "avx512dq", "avx512vl"], "avx512"),
    ],
)
def test_the_default_is_the_fastest_that_the_processor_has_in_full(features, expected, monkeypatch):
    monkeypatch.setenv("TENPLUG_CPU_ISA", "")
    assert choose_isa(X86, features) == expected


@pytest.mark.parametrize(("name", "fault"), [("avx512", "processor lacks"), ("neon", "no kernels")])
def test_an_unusable_choice_is_refused_with_the_usable_ones(name, fault, monkeypatch):
    monkeypatch.setenv("TENPLUG_CPU_ISA", name)
    with pytest.raises(BackendUnavailable, match=f"{fault}.*one of avx2, baseline") as refusal:
        choose_isa(X86, HASWELL)
    assert refusal.value.state == "broken"


def test_the_refusal_reaches_the_user(python):
    script = "print(*[(b.state, b.reason) for b in tp.backends() if b.name == 'cpu'])"
    printed = python(script, TENPLUG_CPU_ISA="mmx")
    assert "broken" in printed and "TENPLUG_CPU_ISA is 'mmx'" in printed
