from typing import Optional

import torch
from torch import Tensor

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.rows import mean_and_count
from pyg_edgefeat.nn.pool.graphs import GraphModule


class VirtualNode(GraphModule):
    r"""The virtual node of the `"Open Graph Benchmark"
    <https://arxiv.org/abs/2005.00687>`_ paper, extended to read edges.

    Each graph has one state :math:`\mathbf{v}`, zero at first. Call the module
    between layers and hand each call the state from the one before. The last
    state is an embedding of the graph.

    .. math::
        \mathbf{v}^{\prime} &= \mathbf{v} + \mathrm{MLP} \left( \mathbf{v}
        \, \Vert \, \bar{\mathbf{x}} \, \Vert \, \log(1 + |\mathcal{V}|)
        \, \Vert \, \bar{\mathbf{e}} \, \Vert \, \log(1 + |\mathcal{E}|)
        \right)

        \mathbf{x}^{\prime}_i &= \mathbf{x}_i + \mathbf{v}^{\prime}

    The paper sums the nodes and normalises over the batch. Means with log
    counts keep the graph's size without growing with it, and layer
    normalisation trains on a single graph.

    Args:
        channels (int): Size of each node's features, and of the state.
        edge_channels (int, optional): Size of each edge's features, or
            :obj:`None` to read the nodes alone. (default: :obj:`None`)
    """

    def __init__(
        self, channels: int, edge_channels: Optional[int] = None
    ) -> None:
        super().__init__(channels, edge_channels)
        width = 2 * channels + 1
        if edge_channels is not None:
            width += edge_channels + 1
        self.mlp = torch.nn.Sequential(
            torch.nn.Linear(width, 2 * channels),
            torch.nn.LayerNorm(2 * channels),
            torch.nn.ReLU(),
            torch.nn.Linear(2 * channels, channels),
        )

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Optional[Tensor] = None,
        batch: Optional[Tensor] = None,
        batch_size: Optional[int] = None,
        state: Optional[Tensor] = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns the new node features and the new state of each graph."""
        g = self.check_inputs(x, edge_index, edge_attr, batch, batch_size)
        if state is None:
            state = g.x.new_zeros(g.size, self.channels)
        elif state.shape != (g.size, self.channels):
            raise ValueError(
                f"Expected 'state' to have shape {[g.size, self.channels]}, "
                f'one row per graph (got {list(state.shape)})'
            )

        nodes = g.nodes
        parts = [state, *mean_and_count(nodes, g.x)]
        if self.edge_channels is not None:
            parts += mean_and_count(g.edges, g.edge_attr)
        state = state + self.mlp(torch.cat(parts, dim=1))
        return ops.edge_add(nodes, state, None, g.x), state


class VirtualNodeReadout(GraphModule):
    """The state of a :class:`VirtualNode` after one update, as a readout.

    Args:
        channels (int): Size of each node's features, and of the output.
        edge_channels (int, optional): Size of each edge's features, or
            :obj:`None` to read the nodes alone. (default: :obj:`None`)
    """

    def __init__(
        self, channels: int, edge_channels: Optional[int] = None
    ) -> None:
        super().__init__(channels, edge_channels)
        self.virtual_node = VirtualNode(channels, edge_channels)
        self.out_channels = channels

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Optional[Tensor] = None,
        batch: Optional[Tensor] = None,
        batch_size: Optional[int] = None,
    ) -> Tensor:
        """Returns one row per graph."""
        _, state = self.virtual_node(
            x, edge_index, edge_attr, batch, batch_size
        )
        return state
