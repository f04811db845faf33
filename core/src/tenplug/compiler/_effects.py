"""What a traced call did to Python's state, and whether a replay can stand for that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenplug.compiler._arguments import ATOMS
from tenplug.compiler._guards import Guard
from tenplug.compiler._origins import MISSING, tensors_within, traced_within
from tenplug.compiler._watch import Watch
from tenplug.ops import Tensor
from tenplug.tensor.tracing import Traced


class Store(NamedTuple):
    """An assignment of results, as in `self.attention = weights`, that each replay repeats."""

    assign: Callable[[Sequence[Tensor]], None]
    tensors: list[Tensor]


class Effects(NamedTuple):
    """What a call depends on, and what it changed.

    Attributes:
        changed: A guard that the call itself broke, so that no replay can stand for it.
    """

    guards: list[Guard]
    stores: list[Store]
    changed: Guard | None


def escaped(watch: Watch) -> list[Tensor]:
    """Return the traced tensors that the call has stored."""
    holders = [each.holder() for each in watch.sightings if not each.guard.holds()]
    return traced_within([*holders, *(cached for _, cached in watch.memos())])


def effects(watch: Watch, used: Callable[[Tensor], bool]) -> Effects:
    """Judge a call that is over. `used` says whether it has used a tensor from outside."""
    guards, stores, replaced = [], [], set[int]()
    changed = [guard for guard, cached in watch.memos() if traced_within(cached)]
    for sighting in watch.sightings:
        guard = sighting.guard
        if guard.holds():
            guards.append(guard)
        elif (positions := _overwritten(guard, used)) is not None:
            replaced.update(id(_items(guard.expected)[i]) for i in positions)
            guards.append(_blind_to(guard, positions))
            stores.append(_store(guard, positions))
        elif watch.is_read(sighting) or traced_within(sighting.holder()) or not _is_tally(guard):
            changed.append(guard)
    guards = [guard for guard in guards if guard.tensor is None or id(guard.tensor) not in replaced]
    return Effects(guards, stores, next(iter(changed), None))


def undo(watch: Watch) -> None:
    """Take traced tensors out of the variables, containers and caches that they were stored in."""
    for guard, _, holder in watch.sightings:
        if guard.restore is not None and not guard.holds() and traced_within(holder()):
            guard.restore(guard.expected)
    for guard, cached in watch.memos():
        if traced_within(cached):
            guard.expected.cache_clear()


def _items(state: Any) -> tuple[Any, ...]:
    return state if type(state) is tuple else (state,)


def _is_tally(guard: Guard) -> bool:
    """Return whether only plain data was replaced. `self.x.add(1)` may have read anything else."""
    present = set(map(id, _items(guard.read())))
    lost = [each for each in _items(guard.expected) if id(each) not in present]
    plain = all(each is MISSING or isinstance(each, (*ATOMS, tuple, list)) for each in lost)
    return plain and not tensors_within(lost)


def _overwritten(guard: Guard, used: Callable[[Tensor], bool]) -> list[int] | None:
    """Return where results took the place of None or of unused tensors, if nothing else changed."""
    before, after = guard.expected, guard.read()
    old, new = _items(before), _items(after)
    alike = len(old) == len(new) and (type(before) is tuple) == (type(after) is tuple)
    if guard.restore is None or not alike:
        return None
    positions = [i for i, (a, b) in enumerate(zip(old, new, strict=True)) if a is not b]
    for a, b in ((old[i], new[i]) for i in positions):
        result = type(b) is Tensor and isinstance(b._handle, Traced)
        if not result or (b.requires_grad and b.is_leaf):
            return None
        if not (a is None or (type(a) is Tensor and not used(a))):
            return None
    return positions


def _blind_to(guard: Guard, positions: Sequence[int]) -> Guard:
    """Return a guard that sees only the specs of the tensors at `positions`."""
    read = guard.read

    def outline(state: Any) -> tuple[Any, ...]:
        items = enumerate(_items(state))
        seen = [x._spec if i in positions and isinstance(x, Tensor) else x for i, x in items]
        return type(state), *seen

    blind = Guard(guard.path, lambda: outline(read()))
    blind.expected = outline(guard.expected)
    return blind


def _store(guard: Guard, positions: Sequence[int]) -> Store:
    read, restore = guard.read, guard.restore
    assert restore is not None

    def assign(tensors: Sequence[Tensor]) -> None:
        state, new = read(), dict(zip(positions, tensors, strict=True))
        items = tuple([new.get(i, each) for i, each in enumerate(_items(state))])
        restore(items if type(state) is tuple else items[0])

    return Store(assign, [_items(read())[i] for i in positions])
