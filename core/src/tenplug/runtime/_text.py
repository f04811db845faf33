"""A graph as text, one node to a line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tenplug.plugin import Graph, Node, Span, Value


def graph_text(graph: Graph) -> str:
    """Return the inputs, the nodes, the updates and the outputs."""
    names: dict[Value, str] = {}

    def defined(value: Value) -> str:
        return f"{names.setdefault(value, f'%{len(names)}')}: {value}"

    def shown(each: Any) -> str:
        if type(each) is Value:
            return names[each]
        if type(each) is Span:
            return f"{each.length} from {each.start}" + f" by {each.step}" * (each.step != 1)
        if isinstance(each, tuple):
            return f"({', '.join(map(shown, each))})"
        return ", ".join(map(shown, each.values())) if isinstance(each, dict) else str(each)

    def lines(nodes: Iterable[Node], indent: str) -> Iterator[str]:
        for node in nodes:
            if node.body:
                yield f"{indent}fused:"
                yield from lines(node.body, indent + "  ")
                continue
            given = [*map(shown, (*node.inputs, *node.scalars))]
            given += [f"{name}={shown(value)}" for name, value in node.attrs.items()]
            yield f"{indent}{', '.join(map(defined, node.results))} = {node.op}({', '.join(given)})"

    return "\n".join(
        [
            *(
                f"  {'constant' if v in graph.constants else 'input'} {defined(v)}"
                for v in graph.inputs
            ),
            *lines(graph.nodes, "  "),
            *(f"  update {names[old]} = {names[new]}" for old, new in graph.updates.items()),
            f"  return {', '.join(map(shown, graph.outputs))}".rstrip(),
        ]
    )
