"""Sort edges by the pair of their type and one of their nodes.

Where many of the pairs occur, all get a row, for a few types at a time.
Otherwise only those that occur get one.
"""

from functools import cached_property
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from pyg_edgefeat.ops.gpu.slabs import Blocks, Grid
from pyg_edgefeat.ops.gpu.topology import Runs, index_at, longest_run, narrowed
from pyg_edgefeat.ops.graph import Graph

GRID_ROWS = 2**16  # A slab takes more than two types only up to this.
ROWS_PER_EDGE = 4  # Up to this many, empty rows are left in.


class Pairs:
    """The pairs at one end of the edges, in `slabs` of as many `rows` each.

    Each edge has a `key` among all rows. That of an edge of unknown type lies
    past the last, so that it joins no run.
    """

    def __init__(
        self, graph: Graph, end: int, edge_type: Tensor, types: int
    ) -> None:
        counts = graph.num_sources, graph.num_targets
        node, nodes, most = index_at(graph, end), counts[end], max(*counts, 1)
        known = edge_type.clamp(0, types - 1) == edge_type
        self.slabs: list[Any]
        # Both ends of a graph choose alike.
        if most * types > max(ROWS_PER_EDGE * graph.num_edges, GRID_ROWS):
            blocks = Blocks(node, nodes, edge_type.where(known, types), types)
            self.slabs, self.rows = [blocks], blocks.count
            key = blocks.row
        else:
            fit = min(max(GRID_ROWS // most, 2), types)
            group = next(n for n in range(fit, 0, -1) if types % n == 0)
            self.slabs = [
                Grid(nodes, r, group) for r in range(0, types, group)
            ]
            self.rows = nodes * group
            if group == types:
                key = edge_type.add(node, alpha=group)
            else:
                key = (edge_type % group).add(node, alpha=group)
                key.add_(edge_type // group, alpha=self.rows)
            key = key.where(known, nodes * types)
        count = self.rows * len(self.slabs)
        self.key = narrowed(key, count)
        self._runs = Runs.of(self.key, count, longest_run(graph, end))
        self._other = index_at(graph, 1 - end)

    def runs_to(self, other: Tensor) -> list[Runs]:
        """The edges of each slab's rows, given their other endpoints."""
        runs, rows = self._runs.leading_to(other), self.rows
        if len(self.slabs) == 1:
            return [runs]
        assert runs.node is not None and runs.ptr is not None
        ptr, node = runs.ptr, runs.node % max(rows, 1)
        return [
            runs._replace(
                nodes=rows, node=node, ptr=ptr[n * rows : (n + 1) * rows + 1]
            )
            for n in range(len(self.slabs))
        ]

    @cached_property
    def row(self) -> Tensor:
        """Each edge's row in its slab."""
        return (
            self.key % max(self.rows, 1) if len(self.slabs) > 1 else self.key
        )

    @cached_property
    def to_nodes(self) -> list[Runs]:
        """Those that lead to the nodes at the other end."""
        return self.runs_to(self._other)

    @cached_property
    def shares(self) -> Tensor:
        """Each edge's weight in the mean over its row, as a column."""
        sizes = F.pad(self._runs.lengths(self.key.device), (0, 1), value=1)
        return sizes.index_select(0, self.key).reciprocal_().unsqueeze(1)


def pairs_at(graph: Graph, end: int, edge_type: Tensor, types: int) -> Pairs:
    """Keep the pairs of the latest types, for backward and the next layer."""
    if edge_type.is_inference():  # It has no version to reveal an edit.
        return Pairs(graph, end, edge_type, types)
    name, key = f'gpu_pairs{end}', (edge_type.data_ptr(), edge_type._version)
    if graph.memo.get(name, [None])[:2] != (key, types):
        pairs = Pairs(graph, end, edge_type, types)
        # Alive, the tensor keeps its address.
        graph.memo[name] = key, types, pairs, edge_type
    return graph.memo[name][2]
