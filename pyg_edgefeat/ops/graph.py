"""The topology that ops run on."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from pyg_edgefeat.utils.sharing import shared, version


class End:
    """What a backend knows of the indices at one end of the edges.

    Graphs that hold the same indices there share it, and so sort them once.
    """

    def __init__(self, counts_up: bool = False) -> None:
        self.counts_up = counts_up  # Edge `k` is the only one at row `k`.
        #: A bound on the edges of a row, for steps that may read no value.
        self.longest: int | None = None
        self.sorted: Any = None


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
        ends: tuple[End, End] | None = None,
    ) -> None:
        self.source, self.target = source, target
        self.num_sources, self.num_targets = num_sources, num_targets
        self.num_edges = source.shape[0]
        self.ends = ends or (End(), End())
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
        return _graph_of(edge_index, num_sources, num_targets, flow)

    @staticmethod
    def of_rows(index: Tensor, size: int, end: End | None = None) -> 'Graph':
        """The graph that leads from row `k` to `index[k]`."""
        row = torch.arange(index.size(0), device=index.device)
        ends = End(counts_up=True), end or End()
        return Graph(row, index, index.size(0), size, ends)

    def reversed(self) -> 'Graph':
        """The edges the other way round, with no sorting of their own."""
        counts = self.num_targets, self.num_sources
        back = Graph(self.target, self.source, *counts, self.ends[::-1])
        back.flipped = self
        return back

    def most_rows(self) -> int:
        """The largest of the numbers of edges, sources and targets."""
        return max(self.num_edges, self.num_sources, self.num_targets)

    def version(self) -> tuple[int, int]:
        """Changes when the edges are edited in place."""
        return version(self.source), version(self.target)

    def incidence(self) -> 'Graph':
        """The graph that leads from each edge, as a row, to its target."""
        if 'incidence' not in self.memo:
            self.memo['incidence'] = Graph.of_rows(
                self.target, self.num_targets, self.ends[1]
            )
        return self.memo['incidence']


@shared
def _graph_of(
    index: Tensor, num_sources: int, num_targets: int, flow: str
) -> Graph:
    if flow == 'target_to_source':
        ahead = Graph.of(index, num_targets, num_sources)
        return ahead.reversed()
    if isinstance(index, EdgeIndex):
        index = index.as_tensor()
    # The backward of PyTorch's scatter is wrong for 32-bit indices.
    source, target = index.long().unbind()
    return Graph(source, target, num_sources, num_targets)
