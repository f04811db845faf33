"""Modules that hold other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, overload

from tenplug.nn._module import Module


class _Numbered(Module):
    """Children in order, named by their position unless they were given names."""

    _names: tuple[str, ...] = ()  # A place that holds None still counts.

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child at the end, or replace the one of that name."""
        super().add_module(name, module)
        self._place(name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, Module):
            self._place(name)

    def _place(self, name: str) -> None:
        if name not in self._names:
            self._names = (*self._names, name)

    def _key(self, index: int) -> str:
        if not -len(self) <= index < len(self):
            raise IndexError(
                f"{type(self).__name__}: index {index} is out of range for {len(self)} modules."
            )
        return self._names[index]

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Module]:
        return iter([getattr(self, name) for name in self._names])

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Module:
        if not isinstance(index, slice):
            module: Module = getattr(self, self._key(index))
            return module
        # As in PyTorch, a slice of a Sequential keeps the names, and one of a list counts afresh.
        part = {name: getattr(self, name) for name in self._names[index]}
        return Sequential(part) if isinstance(self, Sequential) else ModuleList(part.values())

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._key(index), module)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        position = len(self)
        while str(position) in self._names:
            position += 1
        self.add_module(str(position), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add several modules at the end."""
        for module in modules:
            self.append(module)
        return self


class Sequential(_Numbered):
    """Modules that run one after another. Give them as arguments, or as one dict of names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        for each in modules:
            if isinstance(each, Mapping):
                for name, module in each.items():
                    self.add_module(name, module)
            else:
                self.append(each)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Numbered):
    """A list of modules. Those in a plain list would not be found, trained or saved."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())


class ModuleDict(Module):
    """Modules by name."""

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        for name, module in dict(modules or {}).items():
            self[name] = module

    def __getitem__(self, name: str) -> Module:
        return dict(self.items())[name]

    def __setitem__(self, name: str, module: Module) -> None:
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self.items())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def items(self) -> list[tuple[str, Module]]:
        """Return the names with their modules."""
        return self._own(Module)

    def keys(self) -> list[str]:
        """Return the names."""
        return [name for name, _ in self.items()]

    def values(self) -> list[Module]:
        """Return the modules."""
        return [module for _, module in self.items()]
