r"""Work on a batch that a model's layers do once between them."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Optional, ParamSpec, TypeVar

import torch
from torch import Tensor

from pyg_edgefeat.utils.static import is_static

_shared: ContextVar[Optional[dict]] = ContextVar('shared_graphs', default=None)
P = ParamSpec('P')
T = TypeVar('T')


def version(tensor: Tensor) -> int:
    r"""Returns a number that changes when the tensor is edited in place."""
    return 0 if tensor.is_inference() else tensor._version


def shared(function: Callable[P, T]) -> Callable[P, T]:
    """Have a function run once for like arguments in :func:`shared_graphs`.

    Layers that derive the same edges, say by adding loops, then get the same
    object, and so share its sorting. They must not edit it.
    """

    @functools.wraps(function)
    def once(*args: P.args, **kwargs: P.kwargs) -> T:
        found = None if torch.compiler.is_compiling() else _shared.get()
        given = *args, *kwargs.values()  # Alive, they keep their ids.
        if found is None or any(map(_hides_edits, given)):
            return function(*args, **kwargs)
        modes = torch.is_inference_mode_enabled(), is_static()
        key = function, modes, *map(_identity, given), *kwargs
        if key not in found:
            found[key] = function(*args, **kwargs), given
        return found[key][0]

    return once


def _hides_edits(value: Any) -> bool:
    """Only an `edge_index` is shared though its edits are not counted."""
    if not (isinstance(value, Tensor) and value.is_inference()):
        return False
    return value.shape[:-1] != (2,) or value.is_floating_point()


def _identity(value: Any) -> Any:
    if isinstance(value, Tensor):
        return id(value), version(value)
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    return value if isinstance(value, (int, str, torch.device)) else id(value)


@contextmanager
def shared_graphs() -> Iterator[None]:
    """Sort each `edge_index` once for all layers called inside the block.

    Wrap one call of a model. Nothing is kept after it. An `edge_index` made
    under `torch.inference_mode` counts no edits, so it must not be edited in
    place inside the block.
    """
    if torch.compiler.is_compiling() or _shared.get() is not None:
        yield
        return
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)
