from typing import Optional, Union

import torch
from torch import Tensor

from pyg_edgefeat.nn.fused.base import sharing_graphs
from pyg_edgefeat.nn.pool.aggregations import GraphMax, GraphMean
from pyg_edgefeat.nn.pool.base import Pooling
from pyg_edgefeat.nn.pool.global_readout import GlobalReadout
from pyg_edgefeat.nn.pool.graphs import GraphModule, Graphs


class HierarchicalReadout(GraphModule):
    """Pools once, and reads out before and after.

    The output joins the mean and the maximum of the nodes and of the edges,
    first of the input graph and then of the pooled one. The mean alone
    would not do: over DiffPool's clusters it ignores the assignment.

    Args:
        pool (torch.nn.Module): A pooling layer from :func:`make_pool`.
        has_edge_attr (bool, optional): If set to :obj:`False`, reads the nodes
            alone and gives :obj:`pool` edges of weight one.
            (default: :obj:`True`)
    """

    def __init__(self, pool: Pooling, has_edge_attr: bool = True) -> None:
        widths = pool.channels, pool.edge_channels if has_edge_attr else None
        super().__init__(*widths)
        self.pool = pool
        self.mean = GlobalReadout(*widths, lambda _: GraphMean())
        self.max = GlobalReadout(*widths, lambda _: GraphMax())
        self.out_channels = 4 * self.mean.out_channels

    @sharing_graphs
    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Optional[Tensor] = None,
        batch: Optional[Tensor] = None,
        batch_size: Optional[int] = None,
        return_loss: bool = False,
    ) -> Union[Tensor, tuple[Tensor, Tensor]]:
        """Returns one row per graph, and on request the pooling's loss."""
        g = self.check_inputs(x, edge_index, edge_attr, batch, batch_size)
        out = self.pool(g.x, g.edge_index, g.edge_attr, g.batch, g.size)
        pooled = Graphs(
            out.x, out.edge_index, out.edge_attr, out.batch, g.size
        )
        parts = [r.read(h) for h in (g, pooled) for r in (self.mean, self.max)]
        rows = torch.cat(parts, dim=1)
        return (rows, out.loss) if return_loss else rows
