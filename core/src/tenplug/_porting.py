"""What to write in place of a name that PyTorch or NumPy has at the top level."""

import sys

_INSTEAD = {
    "array": "tp.asarray(data)",
    "as_tensor": "tp.asarray(data)",
    "tensor": "tp.asarray(data)",
    "concatenate": "tp.concat(tensors)",
    "cuda": "tp.hal",
    "utils": "tp.data or tp.autograd.checkpoint",
    "manual_seed": "tp.random.seed(n)",
    "rand": "tp.random.uniform(shape)",
    "rand_like": "tp.random.uniform(x.shape)",
    "randint": "tp.random.randint(low, high, shape)",
    "randn": "tp.random.normal(shape)",
    "randn_like": "tp.random.normal(x.shape)",
    "randperm": "tp.random.permutation(n)",
    "double": "tp.float64",
    "float": "tp.float32",
    "half": "tp.float16",
    "int": "tp.int32",
    "long": "tp.int64",
}


def missing(name: str) -> AttributeError:
    """Return the error for a name that `tenplug` lacks."""
    instead = _INSTEAD.get(name)
    ops = sys.modules.get("tenplug.ops")  # A probe with `hasattr` must not load it.
    method = getattr(getattr(ops, "Tensor", None), name, None)
    if instead is None and callable(method) and not name.startswith("_"):
        instead = f"x.{name}(...)"
    advice = f". Write {instead} instead." if instead else ""
    return AttributeError(f"module 'tenplug' has no attribute {name!r}{advice}")
