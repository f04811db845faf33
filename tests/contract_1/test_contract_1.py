"""This core keeps contract 1. The rule for what is in `site/` is in `contract_one.py`."""

import inspect
from pathlib import Path

import pytest

from tenplug import plugin
from tenplug.plugin import _hooks

SITE = Path(__file__).parent / "site"
ON_IT = {"PYTHONPATH": str(SITE), "TENPLUG_BACKEND": "one", "TENPLUG_STRICT": "1"}


def surface():
    """Yield a line for each thing that a plugin can rely on. An addition changes none of them."""

    def parameters(path, function):
        for position, each in enumerate(inspect.signature(function).parameters.values()):
            place = "keyword" if each.kind is each.KEYWORD_ONLY else position
            yield f"{path} takes {place} {each.name}"

    def required(function):
        found = inspect.signature(function).parameters.values()
        return " ".join(each.name for each in found if each.default is each.empty)

    for name in plugin.__all__:
        thing = getattr(plugin, name)
        yield name
        maker = thing
        if inspect.isclass(thing) and thing.__module__.startswith("tenplug"):
            yield from (f"{name}.{each}" for each in vars(thing) if not each.startswith("_"))
            if abstract := getattr(thing, "__abstractmethods__", None):
                yield f"{name} requires {' '.join(sorted(abstract))}"
            maker = vars(thing).get("__init__") or vars(thing).get("__new__")
        if inspect.isfunction(maker) or isinstance(maker, staticmethod):
            yield from parameters(name, thing)
            yield f"{name} needs ({required(thing)})"
    # The core calls these, so even an optional parameter would break a plugin's override.
    for owner in ("Hal", "Streams", "Memory", "Sharing", "Batches", "Graphs"):
        for name, method in vars(getattr(plugin, owner)).items():
            if inspect.isfunction(method):
                yield f"{owner}.{name}({', '.join(inspect.signature(method).parameters)})"
    yield from (f"hook {name}" for name in vars(_hooks) if name.startswith("tenplug_"))
    yield f"required hooks {' '.join(_hooks.REQUIRED_HOOKS)}"
    yield f"primitives {' '.join(sorted(plugin.PRIMITIVES))}"
    yield from (f"dtype {each} {each.kind} {each.itemsize}" for each in plugin.DTYPES.values())
    for op in (plugin.ARRAY_OPS | plugin.NN_OPS).values():
        lists = "; ".join(map(" ".join, (op.inputs, op.scalars, op.attrs, op.outputs)))
        flags = "".join(f" {flag}" for flag in ("elementwise", "in_place") if getattr(op, flag))
        yield f"op {op.name}({lists}){flags}"


def test_the_contract_has_only_grown():
    promised = (SITE / "surface.txt").read_text().splitlines()
    assert len(promised) > 400
    assert sorted(set(promised) - set(surface())) == []


def test_the_records_that_plugins_unpack_have_not_grown():
    """The headers that native plugins have compiled in parse `Place` and `Step` as tuples."""
    assert [len(each._fields) for each in (plugin.Place, plugin.Span, plugin.Step)] == [2, 3, 2]


def test_the_plugin_loads(program):
    source = """
        status = tp.backend()
        print(status.name, status.version, status.devices[0].capability, *status.ignored_ops)
    """
    assert program(source, **ON_IT) == "one 1.0 (1, 0) an_op_of_no_contract"


def test_its_preflight_is_heard(program):
    source = "print(*[(s.state, s.reason) for s in tp.backends() if s.name == 'one'])"
    environment = {**ON_IT, "TENPLUG_BACKEND": "reference", "ONE_VISIBLE_DEVICES": "none"}
    assert program(source, **environment) == "('no device', 'all are hidden')"


@pytest.mark.parametrize("wrap", ["(lambda f: f)", "tp.compile"], ids=["eager", "compiled"])
def test_its_kernels_are_what_runs(program, wrap):
    source = f"""
        import tenplug.nn.functional as F
        from contract_one import OneGraphs

        def layer(x, weight):
            y = F.rms_norm(F.linear(x, weight), (2,), eps=0.0)
            return tp.max(tp.maximum(y * 2 + 1, 0), axis=1)

        x, weight = tp.asarray([[1.0, 0.0], [0.0, 1.0]]), tp.asarray([[1.0, -7.0], [7.0, -1.0]])
        print(*(f"{{each:.4f}}" for each in {wrap}(layer)(x, weight).tolist()))
        print(OneGraphs.compiled > 0, OneGraphs.replayed > 0)
    """
    compiled = wrap == "tp.compile"
    output = program(source, **ON_IT, TENPLUG_FALLBACK="error")
    assert output == f"3.8000 0.6000\n{compiled} {compiled}"


@pytest.mark.parametrize(
    "options",
    ["--quick", "--op copy,add,multiply,maximum,less,matmul,max,linear,rms_norm"],
    ids=["every case", "its own kernels in depth"],
)
def test_it_passes_the_kit(program, options):
    source = f"from tenplug.cli import main; print(main('check one {options}'.split()))"
    assert program(source, **ON_IT).endswith("\n0")
