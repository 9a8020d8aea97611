"""The topology that ops run on."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

_shared: ContextVar[dict | None] = ContextVar('shared_graphs', default=None)
T = TypeVar('T')


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class Graph:
    """Edges `source[k] -> target[k]`, between two sets of rows.

    A backend checks and sorts the edges when it first needs them, and keeps
    the result in `memo` for the other ops on the same graph.
    """

    def __init__(
        self,
        source: Tensor,
        target: Tensor,
        num_sources: int,
        num_targets: int,
    ) -> None:
        self.source, self.target = source, target
        self.num_sources, self.num_targets = num_sources, num_targets
        self.num_edges = source.shape[0]
        self.memo: dict[str, Any] = {}
        #: A graph of the same edges the other way, whose sorting may serve.
        self.flipped: Graph | None = None

    @staticmethod
    def of(
        edge_index: Tensor,
        num_sources: int,
        num_targets: int,
        flow: str = 'source_to_target',
    ) -> 'Graph':
        """The graph of a PyG `edge_index`."""
        found = None if torch.compiler.is_compiling() else _shared.get()
        if found is not None:
            version = _version(edge_index)
            key = id(edge_index), version, num_sources, num_targets, flow
            if key in found:
                return found[key][0]

        index = edge_index
        if isinstance(index, EdgeIndex):
            index = index.as_tensor()
        # The backward of PyTorch's scatter is wrong for 32-bit indices.
        source, target = index.long().unbind()
        if flow == 'target_to_source':
            source, target = target, source
        graph = Graph(source, target, num_sources, num_targets)
        if found is not None:
            found[key] = graph, edge_index  # Alive, it keeps its id.
            if flow == 'target_to_source':
                graph.flipped = Graph.of(edge_index, num_targets, num_sources)
        return graph

    def most_rows(self) -> int:
        """The largest of the numbers of edges, sources and targets."""
        return max(self.num_edges, self.num_sources, self.num_targets)

    def version(self) -> tuple[int, int]:
        """Changes when the edges are edited in place."""
        return _version(self.source), _version(self.target)

    def incidence(self) -> 'Graph':
        """The graph that leads from each edge, as a row, to its target."""
        if 'incidence' not in self.memo:
            edge = torch.arange(self.num_edges, device=self.target.device)
            self.memo['incidence'] = Graph(
                edge, self.target, self.num_edges, self.num_targets
            )
        return self.memo['incidence']


def shared(function: Callable[..., T]) -> Callable[..., T]:
    """Have a function run once for like arguments in :func:`shared_graphs`.

    Layers that derive the same edges, say by adding loops, then get the same
    object, and so share its sorting. They must not edit it.
    """

    @functools.wraps(function)
    def once(*args: Any) -> T:
        found = None if torch.compiler.is_compiling() else _shared.get()
        if found is None:
            return function(*args)
        key = function, *map(_identity, args)
        if key not in found:
            found[key] = function(*args), args  # Alive, they keep their ids.
        return found[key][0]

    return once


def _identity(value: Any) -> Any:
    if isinstance(value, Tensor):
        return id(value), _version(value)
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
