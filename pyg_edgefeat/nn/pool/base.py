from typing import NamedTuple, Optional

import torch
from torch import Tensor
from torch_geometric.nn.pool.select import SelectOutput

from pyg_edgefeat.nn.fused.rows import (
    mean_rows,
    membership,
    select_rows,
    sum_rows,
)
from pyg_edgefeat.nn.pool.graphs import GraphModule, Graphs
from pyg_edgefeat.utils import check_count


class PoolOutput(NamedTuple):
    """A batch of pooled graphs.

    Attributes:
        x: The features of the pooled nodes.
        edge_index: The edges between them.
        edge_attr: The features of those edges.
        batch: The graph of each pooled node.
        assignment: Input node :obj:`node_index[k]` went into pooled node
            :obj:`cluster_index[k]`: wholly, or with share :obj:`weight[k]`.
        loss: A scalar to add to the training loss; zero but for DiffPool.
    """

    x: Tensor
    edge_index: Tensor
    edge_attr: Tensor
    batch: Tensor
    assignment: SelectOutput
    loss: Tensor

    def unpool(self, x: Tensor) -> Tensor:
        """Maps one row per pooled node back to one row per input node.

        A node gets the row of its cluster, or the mixture of its clusters'
        rows under a soft assignment. A dropped node gets zeros.
        """
        s = self.assignment
        if x.dim() != 2 or x.size(0) != s.num_clusters:
            raise ValueError(
                f"Expected 'x' to have shape [{s.num_clusters}, channels], "
                f'one row per pooled node (got {list(x.shape)})'
            )
        rows = select_rows(x, s.cluster_index)
        if s.weight is not None:
            rows = rows * s.weight.unsqueeze(1)
        return sum_rows(membership(s.node_index, s.num_nodes), rows)


class Pooling(GraphModule):
    """Base class of the pooling layers, which implement :meth:`pool`."""

    edge_channels: int

    def __init__(self, channels: int, edge_channels: int) -> None:
        check_count('edge_channels', edge_channels)
        super().__init__(channels, edge_channels)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor,
        batch: Optional[Tensor] = None,
        batch_size: Optional[int] = None,
    ) -> PoolOutput:
        """Coarsens each graph of the batch."""
        return self.pool(
            self.check_inputs(x, edge_index, edge_attr, batch, batch_size)
        )

    def pool(self, g: Graphs) -> PoolOutput:
        """Coarsens checked graphs."""
        raise NotImplementedError


@torch.no_grad()
def tie_tolerance(
    g: Graphs, node_weight: Tensor, edge_weight: Tensor
) -> Tensor:
    """Returns, per graph, the gap within which two linear scores are tied.

    Symmetric atoms have equal scores but for rounding, and the rounding of a
    matrix product depends on the batch. That error scales with the operands,
    not with the score, which may have cancelled to nearly zero.
    """
    nodes = mean_rows(g.nodes, g.x.norm(dim=1))
    edges = mean_rows(g.edges, g.edge_attr.norm(dim=1))
    return 1e-5 * (nodes * node_weight.norm() + edges * edge_weight.norm())
