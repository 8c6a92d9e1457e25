"""Foreign neurons would trace as hundreds of operators, so twins stand in for them meanwhile."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch


@dataclass(frozen=True)
class Swap:
    """`twin` takes the place of a method of `owner`, which the user knows as `name`."""

    name: str
    owner: Any
    method: str
    twin: Callable[..., Any]


@dataclass
class Foreign:
    """What the front ends found in a module. `host_only` has a reason by module name."""

    swaps: list[Swap] = field(default_factory=list)
    host_only: dict[str, str] = field(default_factory=dict)


@contextmanager
def swapped(swaps: Iterable[Swap]) -> Iterator[None]:
    with ExitStack() as patches:
        for swap in swaps:
            patches.enter_context(patch.object(swap.owner, swap.method, swap.twin))
        yield


def library_class(module: object, package: str) -> type | None:
    """The nearest class of `module` that `package` defines. This imports nothing."""
    classes = type(module).__mro__
    return next((each for each in classes if each.__module__.startswith(f"{package}.")), None)


def overrides(module: object, base: type, methods: Iterable[str]) -> bool:
    """Whether a subclass, or the instance itself, has its own version of any of `methods`."""
    return any(
        name in vars(module) or getattr(type(module), name, None) is not getattr(base, name, None)
        for name in methods
    )
