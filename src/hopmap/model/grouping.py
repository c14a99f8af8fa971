"""Groups of like things, in the order in which each group first appears."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from hopmap.model.unknown import T

_Key = TypeVar("_Key", bound=Hashable)


def by_key(items: Iterable[T], key: Callable[[T], _Key]) -> dict[_Key, list[T]]:
    groups: dict[_Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    return list(by_key(items, key).values())
