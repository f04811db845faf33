"""A backend like a vendor's graph compiler: no eager kernel, but whole regions of a few ops."""

import numpy as np

from tenplug.plugin import BackendInfo, DeviceInfo, Graphs, Value, hookimpl
from tenplug.reference._hal import NumPyHal


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


OPS = {
    "add": np.add,
    "multiply": np.multiply,
    "copy": np.copy,
    "relu": lambda x: np.maximum(x, 0),
    "linear": lambda x, weight, bias: x @ weight.T + (0 if bias is None else bias),
    "softmax": softmax,
    "reshape": lambda x, shape: x.reshape(shape),
}

regions = []
"""The ops of each subgraph that it has compiled."""


class VendorHal(NumPyHal):
    def devices(self):
        return [DeviceInfo("Vendor")]


class VendorGraphs(Graphs):
    def claims(self, node):
        return node.op in OPS

    def prepare(self, subgraph):
        graph, specs = subgraph.graph, (*subgraph.inputs, *subgraph.outputs)
        if not all(map(self.claims, graph.nodes)):
            return None
        regions.append([node.op for node in graph.nodes])

        def launch(stream, *buffers):
            arrays = [buffer.array(spec) for buffer, spec in zip(buffers, specs, strict=True)]
            values = dict(zip(graph.inputs, arrays, strict=False))
            for node in graph.nodes:
                inputs = [values[x] if isinstance(x, Value) else x for x in node.inputs]
                values[node.out] = OPS[node.op](*inputs, **node.attrs)
            for value, out in zip(graph.outputs, arrays[len(graph.inputs) :], strict=True):
                out[...] = values[value]

        return launch


@hookimpl
def tenplug_backend():
    return BackendInfo("vendor", "1.0")


@hookimpl
def tenplug_hal():
    return VendorHal()


@hookimpl
def tenplug_graph():
    return VendorGraphs()
