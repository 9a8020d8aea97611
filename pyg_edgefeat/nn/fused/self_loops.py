"""PyG's self-loops for GCN and GAT, found once for all layers."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils.loop import compute_loop_attr

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.rows import mean_rows, sum_rows
from pyg_edgefeat.ops.derived import may_have_loops
from pyg_edgefeat.utils import check_index
from pyg_edgefeat.utils.sharing import shared


class Looped(NamedTuple):
    """The edges that are no loops, and then a loop on every node."""

    edge_index: Tensor
    #: The first of these parts.
    proper: Tensor
    #: Where each of the given edges went, or `None` if none has moved.
    place: Tensor | None

    def rows(self, given: Tensor, fill: float = 0.0) -> Tensor:
        """The rows of the given edges in their places, and else `fill`."""
        count, row = self.edge_index.size(1), given.shape[1:]
        if self.place is None:
            added = given.new_full((count - given.size(0), *row), fill)
            return torch.cat([given, added])
        out = given.new_full((count, *row), fill)
        return out.index_copy_(0, self.place, given)


@shared
def replace_loops(edge_index: Tensor, graph: ops.Graph) -> Looped:
    """`remove_self_loops` and `add_self_loops`, given the edges' `graph`."""
    (row, col), proper, place = edge_index.unbind(), edge_index, None
    count = min(graph.num_sources, graph.num_targets)
    if may_have_loops(graph):
        is_proper = graph.source != graph.target
        kept = is_proper.nonzero().squeeze(1)
        node = graph.source.masked_fill(is_proper, 0)
        check_index(node, 'edge_index', count)  # No op gets to see these.
        place = (is_proper.cumsum(0) - 1).where(is_proper, kept.size(0) + node)
        row, col = row[kept], col[kept]
        proper = torch.stack([row, col])
    nodes = torch.arange(count, device=row.device, dtype=row.dtype)
    looped = torch.cat([row, nodes, col, nodes]).view(2, -1)
    return Looped(looped, proper, place)


def loop_features(graph: ops.Graph, edge_attr: Tensor, fill: Any) -> Tensor:
    """What `compute_loop_attr` gives each target."""
    if isinstance(fill, str) and fill in ('mean', 'sum', 'add'):
        return (mean_rows if fill == 'mean' else sum_rows)(graph, edge_attr)
    ends: Any = graph.source, graph.target
    return compute_loop_attr(ends, edge_attr, graph.num_targets, False, fill)
