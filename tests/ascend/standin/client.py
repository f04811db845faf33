"""A small client of CANN over ctypes, for the stand-in's own tests. Only children import it."""

import ctypes
import os
from pathlib import Path

FLOAT, FLOAT16, INT32 = 0, 1, 3
NCHW, ND = 0, 2
TO_HOST_FROM_HOST, TO_DEVICE, TO_HOST, ON_DEVICE = range(4)
FOR_WAITS, FOR_TIMING = 0x1, 0x8

_FOLDER = Path(os.environ["ASCEND_HOME_PATH"]) / "lib64"
libraries = {file.stem: ctypes.CDLL(str(file)) for file in sorted(_FOLDER.iterdir())}


class RefusedError(Exception):
    """A call failed. The arguments are its status and CANN's message."""


def result(name, *arguments, kind=ctypes.c_int):
    """Return what a function returns. Integers and floats are passed in 64 bits."""
    function = next(getattr(each, name) for each in libraries.values() if hasattr(each, name))
    function.restype = kind
    widen = {int: ctypes.c_int64, float: ctypes.c_double, str: str.encode}
    return function(*(widen.get(type(each), lambda same: same)(each) for each in arguments))


def message():
    said = result("aclGetRecentErrMsg", kind=ctypes.c_char_p)
    return said and said.decode()


def call(name, *arguments):
    if status := result(name, *arguments):
        raise RefusedError(status, message())


def get(name, *arguments):
    """Return what a function writes through its first argument."""
    written = ctypes.c_int64()
    call(name, ctypes.byref(written), *arguments)
    return written.value


def query(name, handle):
    """Return what a function writes through its second argument."""
    written = ctypes.c_int()
    call(name, handle, ctypes.byref(written))
    return written.value


def create(name, *arguments):
    if handle := result(name, *arguments, kind=ctypes.c_void_p):
        return handle
    raise RefusedError(None, message())


def live(kind):
    return result("standin_live", kind, kind=ctypes.c_long)


def start(device=0):
    result("aclInit", None)
    call("aclrtSetDevice", device)


def allocate(size):
    return get("aclrtMalloc", size, 0)


def upload(data):
    address = allocate(len(data) or 1)
    if data:
        call("aclrtMemcpy", address, len(data), data, len(data), TO_DEVICE)
    return address


def peek(address, size=1):
    """Return device memory as it is now, without waiting for anything."""
    data = ctypes.create_string_buffer(size)
    if size:
        call("aclrtMemcpy", data, size, address, size, TO_HOST)
    return data.raw


def integers(values):
    return (ctypes.c_int64 * len(values))(*values)


def tensor(address, shape, strides=(1,), *, offset=0, stored=None, dtype=FLOAT, layout=ND):
    view = integers(shape), len(shape), dtype, integers(strides), offset, layout
    storage = integers([shape[0] if stored is None else stored]), 1, address
    return create("aclCreateTensor", *view, *storage)


def plan(op, *arguments):
    """Return the size of the workspace, and the executor."""
    size, executor = ctypes.c_int64(), ctypes.c_int64()
    call(f"aclnn{op}GetWorkspaceSize", *arguments, ctypes.byref(size), ctypes.byref(executor))
    return size.value, executor.value


def launch(op, *arguments, stream=None):
    """Queue an op, and return its workspace."""
    size, executor = plan(op, *arguments)
    workspace = allocate(size) if size else None
    call(f"aclnn{op}", workspace, size, executor, stream)
    return workspace
