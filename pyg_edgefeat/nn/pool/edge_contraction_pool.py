import torch
from torch import Tensor
from torch_geometric.nn.pool.connect import Connect
from torch_geometric.nn.pool.select import SelectOutput
from torch_geometric.utils import scatter

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.linear import Linear
from pyg_edgefeat.nn.fused.rows import (
    at_sources,
    mean_rows,
    membership,
    sum_rows,
)
from pyg_edgefeat.nn.pool.base import Pooling, PoolOutput, tie_tolerance
from pyg_edgefeat.nn.pool.blocks import rank_in_graph
from pyg_edgefeat.nn.pool.graphs import Graphs
from pyg_edgefeat.nn.pool.matching import match_edges
from pyg_edgefeat.utils import check_choice


class EdgeContractionPool(Pooling):
    r"""The pooling of the `"Edge Contraction Pooling for Graph Neural
    Networks" <https://arxiv.org/abs/1905.10990>`_ paper.

    .. math::
        s_{j,i} = 0.5 + \mathrm{softmax}_{j \in \mathcal{N}(i)} \left(
        \mathbf{p}^{\top} \mathbf{x}_j + \mathbf{q}^{\top} \mathbf{e}_{j,i}
        \right)

    The paper's bias and term in :math:`\mathbf{x}_i` cancel in the softmax.
    High-scoring edges that share no node are contracted, each into a node
    :math:`s_{j,i} (\mathbf{x}_j + \mathbf{x}_i)`; other nodes stay as they
    are. Edges that become parallel merge into one, and a contracted edge
    becomes a self-loop, so no edge's features are dropped.

    The paper takes edges strictly by score, one at a time. Here they are taken
    in parallel rounds, and what eight rounds leave open is matched regardless
    of score.

    Args:
        channels (int): Size of each node's features.
        edge_channels (int): Size of each edge's features.
        reduce (str, optional): How parallel edges merge: :obj:`"sum"`,
            :obj:`"mean"` or :obj:`"max"`. (default: :obj:`"sum"`)
    """

    def __init__(
        self, channels: int, edge_channels: int, reduce: str = 'sum'
    ) -> None:
        super().__init__(channels, edge_channels)
        check_choice(reduce, 'reduce', ['sum', 'mean', 'max'])
        self.reduce = reduce
        self.lin_node = Linear(channels, 1, bias=False)
        self.lin_edge = Linear(edge_channels, 1, bias=False)

    def pool(self, g: Graphs) -> PoolOutput:
        share = self.score(g)
        # The constant covers the rounding of the softmax itself.
        p, q = self.lin_node.weight, self.lin_edge.weight
        tolerance = tie_tolerance(g, p, q)[g.batch] + 1e-6
        node_id = rank_in_graph(g.batch, g.num_nodes)
        matched = match_edges(
            g.edge_index, share.detach().log(), tolerance, node_id
        )

        pairs = g.edge_index[:, matched]
        assignment = _merge_nodes(pairs, len(g.x))
        cluster, size = assignment.cluster_index, assignment.num_clusters
        gate = share.new_ones(size)
        gate[cluster[pairs[0]]] = 0.5 + share[matched]
        x = sum_rows(membership(cluster, size), g.x) * gate.unsqueeze(1)

        edge_index, edge_attr = self.merge_edges(g, cluster, size)
        batch = Connect.get_pooled_batch(assignment, g.batch)
        loss = x.new_zeros(())
        return PoolOutput(x, edge_index, edge_attr, batch, assignment, loss)

    def score(self, g: Graphs) -> Tensor:
        """Returns each edge's share among the edges into its target."""
        src, dst = g.edge_index
        graph = ops.Graph.of(g.edge_index, len(g.x), len(g.x))
        raw = at_sources(graph, self.lin_node(g.x).view(-1).to(g.x.dtype))
        raw = raw + self.lin_edge(g.edge_attr).view(-1)
        # A loop cannot be contracted, so it takes no share from the others.
        raw = raw.masked_fill(src == dst, torch.finfo(raw.dtype).min)
        return ops.edge_softmax(graph, raw.unsqueeze(1), 1.0).view(-1)

    def merge_edges(
        self, g: Graphs, cluster: Tensor, size: int
    ) -> tuple[Tensor, Tensor]:
        """Returns the distinct edges between clusters, and their features."""
        src, dst = (cluster.index_select(0, end) for end in g.edge_index)
        pair, merged = (src * size + dst).unique(return_inverse=True)
        if self.reduce == 'max':
            edge_attr = scatter(g.edge_attr, merged, 0, len(pair), 'max')
        else:
            reduce = sum_rows if self.reduce == 'sum' else mean_rows
            edge_attr = reduce(membership(merged, len(pair)), g.edge_attr)
        return torch.stack([pair // size, pair % size]), edge_attr


def _merge_nodes(pairs: Tensor, num_nodes: int) -> SelectOutput:
    """Numbers the pairs and the single nodes in order of their first node."""
    node = torch.arange(num_nodes, device=pairs.device)
    first = node.scatter(0, pairs.amax(dim=0), pairs.amin(dim=0))
    cluster = (first == node).cumsum(0)[first] - 1
    return SelectOutput(node, num_nodes, cluster, num_nodes - pairs.size(1))
