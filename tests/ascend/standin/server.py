"""Runs the ops that `remote` sends on standard input, each on a freshly reset device."""

import ctypes
import pickle
import sys

import client


def serve():
    while sys.stdin.buffer.peek(1):
        client.start()
        try:
            answer = _run(*pickle.load(sys.stdin.buffer))
        except client.RefusedError as refusal:
            answer = refusal.args
        client.call("aclrtResetDevice", 0)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _run(op, storages, arguments):
    addresses = [client.upload(data) for data in storages]

    def describe(argument):
        match argument:
            case ("tensor", storage, shape, strides, details):
                return client.tensor(addresses[storage], shape, strides, **details)
            case ("scalar", data, dtype):
                return client.create("aclCreateScalar", data, dtype)
            case ("aclCreateTensorList" | "aclCreateIntArray" as function, values):
                return client.create(
                    function, client.integers([*map(describe, values)]), len(values)
                )
            case ("aclCreateBoolArray", values):
                array = (ctypes.c_bool * len(values))(*values)
                return client.create("aclCreateBoolArray", array, len(values))
        return argument

    client.launch(op, *map(describe, arguments))
    client.call("aclrtSynchronizeDevice")
    return 0, [client.peek(at, len(data)) for at, data in zip(addresses, storages, strict=True)]
