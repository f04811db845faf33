"""Modules that hold other modules, or parameters, by position or by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, Self, TypeVar, overload

from tenplug.nn._module import Module
from tenplug.nn._parameter import Parameter
from tenplug.ops import Tensor
from tenplug.tensor.rules import integer

Item = TypeVar("Item", bound=Module | Tensor)


class _Container(Module, Generic[Item]):
    """Members of one kind, in order."""

    _kind: type = Module
    _names: tuple[str, ...] = ()  # A place that holds None still counts.

    def _register(self, name: str, value: Any, kind: type) -> None:
        super()._register(name, value, kind)
        if kind is self._kind:
            self._place(name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, self._kind):
            self._place(name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._names = tuple(other for other in self._names if other != name)

    def _place(self, name: str) -> None:
        if name not in self._names:
            self._names = (*self._names, name)

    def _checked(self, item: Any) -> Any:
        if self._kind is Parameter and isinstance(item, Tensor) and not isinstance(item, Parameter):
            return Parameter(item)
        if item is not None and not isinstance(item, self._kind):
            name, kind = type(self).__name__, self._kind.__name__
            raise TypeError(f"{name}: expected a {kind}, not {type(item).__name__}.")
        return item

    def _put(self, name: str, item: Item) -> None:
        self._register(name, self._checked(item), self._kind)

    def _items(self) -> list[Item]:
        return [getattr(self, name) for name in self._names]

    def clear(self) -> None:
        """Remove everything."""
        for name in self._names:
            delattr(self, name)

    def __len__(self) -> int:
        return len(self._names)

    def extra_repr(self) -> str:
        return "\n".join(f"({name}): {x.dtype} {x.shape}" for name, x in self._own_parameters())


class _Numbered(_Container[Item]):
    """Items named by their position, unless they were given names."""

    def _key(self, index: int) -> str:
        name = type(self).__name__
        if not -len(self) <= integer(name, "an index", index) < len(self):
            raise IndexError(f"{name}: index {index} is out of range for {len(self)} items.")
        return self._names[index]

    def _part(self, items: dict[str, Item]) -> Any:
        raise NotImplementedError

    def _renumber(self, items: list[Item]) -> None:
        self.clear()
        self.extend(items)

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items())

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part({name: getattr(self, name) for name in self._names[index]})
        return getattr(self, self._key(index))

    def __setitem__(self, index: int, item: Item) -> None:
        self._put(self._key(index), item)

    def __delitem__(self, index: int | slice) -> None:
        gone = self._names[index] if isinstance(index, slice) else (self._key(index),)
        self._renumber([getattr(self, name) for name in self._names if name not in gone])

    def __add__(self, other: Iterable[Item]) -> Self:
        return self[:0].extend(self).extend(other)

    def __iadd__(self, other: Iterable[Item]) -> Self:
        return self.extend(other)

    def append(self, item: Item, /) -> Self:
        """Add an item at the end."""
        position = len(self)
        while str(position) in self._names:
            position += 1
        self._put(str(position), item)
        return self

    def extend(self, items: Iterable[Item], /) -> Self:
        """Add several items at the end."""
        for item in [self._checked(item) for item in items]:
            self.append(item)
        return self

    def insert(self, index: int, item: Item, /) -> Self:
        """Add an item before a position, and number all of them afresh."""
        items = self._items()
        items.insert(index, self._checked(item))
        self._renumber(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        """Remove and return an item or a slice, and number the others afresh."""
        item = self[key]
        del self[key]
        return item


class Sequential(_Numbered[Module]):
    """Modules that run one after another. Give them as arguments, or as one dict of names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        for each in modules:
            if isinstance(each, Mapping):
                for name, module in each.items():
                    self._put(name, module)
            else:
                self.append(each)

    def _part(self, items: dict[str, Module]) -> Sequential:
        return Sequential(items)  # As in PyTorch, this keeps the names, and a list counts afresh.

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Numbered[Module]):
    """A list of modules. Those in a plain list would not be found, trained or saved."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def _part(self, items: dict[str, Module]) -> ModuleList:
        return ModuleList(items.values())


class ParameterList(_Numbered[Tensor]):
    """A list of parameters. A plain tensor becomes one when it is added."""

    _kind = Parameter

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        self.extend(() if values is None else values)

    def _part(self, items: dict[str, Tensor]) -> ParameterList:
        return ParameterList(items.values())


class _Named(_Container[Item]):
    """Items by name, in the order in which they were added."""

    def _key(self, name: str) -> str:
        if name not in self._names:
            raise KeyError(f"{type(self).__name__}: there is no {name!r} among {self.keys()}.")
        return name

    def __getitem__(self, name: str) -> Item:
        item: Item = getattr(self, self._key(name))
        return item

    def __setitem__(self, name: str, item: Item) -> None:
        self._put(name, item)

    def __delitem__(self, name: str) -> None:
        delattr(self, self._key(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def keys(self) -> list[str]:
        """Return the names."""
        return list(self._names)

    def values(self) -> list[Item]:
        """Return the items."""
        return self._items()

    def items(self) -> list[tuple[str, Item]]:
        """Return the names with their items."""
        return list(zip(self._names, self._items(), strict=True))

    def pop(self, key: str) -> Item:
        """Remove and return an item."""
        item = self[key]
        del self[key]
        return item

    def update(self, items: Mapping[str, Item] | Iterable[tuple[str, Item]], /) -> None:
        """Add or replace the items of a dict, or of pairs."""
        for name, item in dict(items).items():
            self[name] = item


class ModuleDict(_Named[Module]):
    """Modules by name."""

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        self.update(modules or {})


class ParameterDict(_Named[Tensor]):
    """Parameters by name. A plain tensor becomes one when it is added."""

    _kind = Parameter

    def __init__(
        self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None
    ) -> None:
        self.update(parameters or {})

    def get(self, key: str, default: Tensor | None = None) -> Tensor | None:
        """Return a parameter, or `default` if there is none of that name."""
        return self[key] if key in self._names else default
