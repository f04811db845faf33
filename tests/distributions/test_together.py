"""All native plugins in one process. `nox -s together` installs them, and the scaffold's `acme`."""

import importlib.util
import itertools

import pytest

KNOWN = "cpu", "cuda", "ascend", "acme"
NATIVE = [name for name in KNOWN if importlib.util.find_spec(f"tenplug_{name}")]

pytestmark = pytest.mark.skipif("acme" not in NATIVE, reason="nox -s together sets this up.")
in_any_order = pytest.mark.parametrize("order", list(itertools.permutations(NATIVE)), ids="-".join)


@in_any_order
def test_their_extensions_load_and_keep_their_types_apart(program, order):
    source = f"""
        import sys
        from tenplug.plugin import load_extension

        isa = tp.hal.get_device_properties(0, "cpu").architecture
        names = dict.fromkeys({KNOWN}, "_native") | {{"cpu": f"_native_{{isa}}"}}
        flags = sys.getdlopenflags()
        modules = [load_extension(f"tenplug_{{name}}.{{names[name]}}") for name in {order}]
        print(len({{module.Buffer for module in modules}}), sys.getdlopenflags() == flags)
    """
    assert program(source) == f"{len(order)} True"


def test_one_gradient_flows_through_all_that_have_a_device(program):
    source = f"""
        names = [each.name for each in tp.backends() if each.state == "available"]
        names = [name for name in {NATIVE} if name in names]
        x = y = tp.asarray([1.0, 2.0], device="cpu", requires_grad=True)
        for name in names * 2:
            y = y.to(name) * 2
            assert y.device.type == name
        y.sum().backward()
        print({{"cpu", "acme"}} <= set(names), (x.grad / 4 ** len(names)).tolist())
    """
    assert program(source) == "True [1.0, 1.0]"
