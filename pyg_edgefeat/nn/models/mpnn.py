from typing import Optional

from torch import Tensor
from torch.nn import GRUCell, Module, ReLU, Sequential
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils.num_nodes import maybe_num_nodes

from pyg_edgefeat.nn.fused import NNConv
from pyg_edgefeat.nn.fused.base import sharing_graphs
from pyg_edgefeat.nn.pool.aggregations import GraphSet2Set
from pyg_edgefeat.utils import check_batch, check_layer_sizes, layer_input


class MPNN(Module):
    r"""The model with an edge network and a Set2Set readout from the
    `"Neural Message Passing for Quantum Chemistry"
    <https://arxiv.org/abs/1704.01212>`_ paper.

    .. math::
        \mathbf{h}_i^{t+1} &= \mathrm{GRU} \Big( \sum_{j \in \mathcal{N}(i)}
        \mathbf{A}(\mathbf{e}_{ji}) \, \mathbf{h}_j^t, \; \mathbf{h}_i^t \Big)

        \mathbf{y} &= \mathrm{MLP} \left( \mathrm{Set2Set}
        (\{ \mathbf{h}_i^T \}) \right)

    :math:`\mathbf{A}` is a network with one hidden layer that maps an edge's
    features to a square matrix. All :math:`T` steps share their weights.

    .. note::
        We project the node features to :math:`\mathbf{h}^0`, where the paper
        pads them with zeros, so they may be of any width. Messages follow the
        stored edges only, and the readout sees the final states only.

    Args:
        in_channels (int): Size of each input sample, or :obj:`-1` to derive
            the size from the first input(s) to the forward method.
        hidden_channels (int): Size of each node state.
        out_channels (int): Size of each graph's output.
        edge_dim (int): Edge feature dimensionality, or :obj:`-1` to derive it
            likewise.
        num_steps (int, optional): The number of message passing steps
            :math:`T`. (default: :obj:`3`)
        processing_steps (int, optional): The number of Set2Set steps.
            (default: :obj:`3`)
        edge_hidden_channels (int, optional): Size of the edge network's hidden
            layer. (default: :obj:`32`)

    Shapes:
        - **input:**
          node features :math:`(|\mathcal{V}|, F_{in})`,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge features :math:`(|\mathcal{E}|, D)`,
          batch vector :math:`(|\mathcal{V}|)` *(optional)*
        - **output:** graph features :math:`(|\mathcal{G}|, F_{out})`
    """

    flow = 'source_to_target'

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        edge_dim: int,
        num_steps: int = 3,
        processing_steps: int = 3,
        edge_hidden_channels: int = 32,
    ) -> None:
        super().__init__()
        check_layer_sizes(
            in_channels,
            edge_dim,
            hidden_channels=hidden_channels,
            out_channels=out_channels,
            num_steps=num_steps,
            processing_steps=processing_steps,
            edge_hidden_channels=edge_hidden_channels,
        )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.edge_dim = edge_dim
        self.num_steps = num_steps

        d = hidden_channels
        self.lin_node = Linear(in_channels, d)
        # Edges never change, so their hidden layer runs once, outside `conv`.
        self.lin_edge = Linear(edge_dim, edge_hidden_channels)
        matrix = Linear(edge_hidden_channels, d * d)
        self.conv = NNConv(d, d, matrix, root_weight=False, bias=False)
        self.gru = GRUCell(d, d)
        self.readout = GraphSet2Set(d, processing_steps)
        self.head = Sequential(
            Linear(2 * d, d), ReLU(), Linear(d, out_channels)
        )

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        for module in self.children():
            reset(module)

    @sharing_graphs
    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        batch: OptTensor = None,
        batch_size: Optional[int] = None,
    ) -> Tensor:
        r"""Returns one row for each graph in :obj:`batch`."""
        x, edge_index, edge_attr = layer_input(self, x, edge_index, edge_attr)
        if batch_size is None:
            batch_size = 1 if batch is None else maybe_num_nodes(batch)
        batch = check_batch(batch, x, batch_size)

        h, e = self.lin_node(x), self.lin_edge(edge_attr).relu()
        for _ in range(self.num_steps):
            h = self.gru(self.conv(h, edge_index, e), h)
        return self.head(self.readout(h, batch, dim_size=batch_size))

    def __repr__(self) -> str:
        return (
            f'{self.__class__.__name__}({self.in_channels}, '
            f'{self.out_channels}, edge_dim={self.edge_dim}, '
            f'num_steps={self.num_steps})'
        )
