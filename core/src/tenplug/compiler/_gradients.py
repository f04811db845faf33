"""The `grad` of outside tensors, which a trace may read, set or add to, and a replay must too.

A gradient that is only added to needs no guard: the replay hands over its share, and eager code
adds that to whatever is there. So accumulation over several calls is traced once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from tenplug.ops import Tensor
from tenplug.plugin import Spec
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.tape import Leaf


class Slot:
    """What a trace does with one `grad`.

    Attributes:
        leaf: Whose it is in this call.
        argument: If that is an argument's leaf, the argument's position.
        named: Whether the function also reached that leaf by itself.
        stand_in: Holds the traced `grad` if that is `known`, and else what is to be added.
        read: Whether the trace depends on the `grad` that was there: on its spec, or on None.
        found: The placeholder for that `grad`.
    """

    def __init__(self, leaf: Leaf, argument: int | None) -> None:
        self.leaf, self.argument, self.stand_in = leaf, argument, Leaf(leaf.spec)
        self.named = self.known = self.read = False
        self.spec: Spec | None = None
        self.found: Tensor | None = None


class Gradients:
    """Stand-ins for the leaves that a trace touches, so that it changes no real one.

    Attributes:
        local: The leaves that were made while tracing, which need none.
        ports: The leaf that stands for the history of each argument that has one, by position.
        positions: The argument that each placeholder's leaf, and each port, belongs to.
    """

    def __init__(self) -> None:
        self.slots: dict[Leaf, Slot] = {}
        self.local: set[Leaf] = set()
        self.ports: dict[int, Leaf] = {}
        self.positions: dict[Leaf, int] = {}
        self._real: dict[Leaf, Leaf] = {}
        self._arguments: dict[Leaf, int] = {}

    def attach(self, traced: Tensor, x: Tensor, position: int) -> None:
        """Give the placeholder of an argument the place in autograd that the argument has."""
        real, leaf = x._own_leaf(), Leaf(traced._spec)
        leaf.hooks = real.hooks and dict(real.hooks)
        traced._leaf, self._real[leaf], self._arguments[real] = leaf, real, position
        self.positions[leaf] = position
        if not x.is_leaf:
            leaf = self.ports[position] = Leaf(traced._spec)
            self.local.add(leaf)
            self.positions[leaf] = position
        traced._node = leaf if x.requires_grad else None

    def has_new_hooks(self, leaf: Leaf) -> bool:
        """Return whether the function has put a hook on the argument that `leaf` belongs to."""
        before = self._real[leaf].hooks if leaf in self._real else None
        return bool((leaf.hooks or {}).keys() - (before or {}).keys())

    def stand_in(
        self,
        leaf: Leaf,
        use: Literal["read", "set", "add"],
        placeholder: Callable[[Tensor], Tensor],
    ) -> Leaf:
        if leaf in self.local:
            return leaf
        real = self._real.get(leaf, leaf)
        if real not in self.slots:
            self.slots[real] = Slot(real, self._arguments.get(real))
        slot = self.slots[real]
        slot.named |= real is leaf
        if use == "read" and not slot.known:
            self._look(slot, placeholder)
        slot.known |= use != "add"
        return slot.stand_in

    def _look(self, slot: Slot, placeholder: Callable[[Tensor], Tensor]) -> None:
        self.slots[slot.leaf] = self.slots.pop(slot.leaf)  # So they are in the order of passing.
        slot.read, there, added = True, slot.leaf.grad, slot.stand_in.grad
        if there is not None:
            slot.spec = there._spec
            slot.found = slot.stand_in.grad = placeholder(there)
            if added is not None:
                with no_grad():
                    slot.found.add_(added)
