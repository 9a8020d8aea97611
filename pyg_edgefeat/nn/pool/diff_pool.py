import torch
from torch import Tensor
from torch_geometric.nn.pool.select import SelectOutput

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.linear import Linear
from pyg_edgefeat.nn.fused.rows import mean_rows, select_rows, sum_rows
from pyg_edgefeat.nn.pool.base import Pooling, PoolOutput
from pyg_edgefeat.nn.pool.blocks import Blocks
from pyg_edgefeat.nn.pool.graphs import Graphs
from pyg_edgefeat.utils import check_count, check_size


class DiffPool(Pooling):
    r"""The pooling of the `"Hierarchical Graph Representation Learning with
    Differentiable Pooling" <https://arxiv.org/abs/1806.08804>`_ paper, on
    sparse graphs and extended to pool each edge channel :math:`p`.

    .. math::
        \mathbf{s}_i &= \mathrm{softmax} \left( \mathbf{W}_1 \mathbf{x}_i +
        \mathbf{b} + \mathrm{mean}_{j \in \mathcal{N}(i)} (\mathbf{W}_2
        \mathbf{x}_j + \mathbf{W}_3 \mathbf{e}_{j,i}) \right)

        \mathbf{X}^{\prime} &= \mathbf{S}^{\top} \mathbf{X}, \qquad
        \mathbf{E}^{\prime}_p = \mathbf{S}^{\top} \mathbf{E}_p \mathbf{S}

    The layers before it play the paper's embedding network. A graph with any
    node gets :obj:`num_clusters` nodes, and one with any edge gets an edge for
    every ordered pair of them, loops included.

    The loss weighs two terms, each averaged over the graphs: the link loss
    :math:`\| \mathbf{A} - \mathbf{S} \mathbf{S}^{\top} \|_F / N`, where
    :math:`\mathbf{A}` counts edges, and the mean entropy of the
    :math:`\mathbf{s}_i`.

    Args:
        channels (int): Size of each node's features.
        edge_channels (int): Size of each edge's features.
        num_clusters (int, optional): Nodes per pooled graph.
            (default: :obj:`8`)
        link_weight (float, optional): The weight of the link loss.
            (default: :obj:`1.0`)
        entropy_weight (float, optional): The weight of the entropy loss.
            (default: :obj:`0.1`)
        max_elements (int, optional): Refuses a batch that needs more numbers
            than this, chiefly :obj:`num_clusters ** 2` for each edge.
            (default: :obj:`200_000_000`)
    """

    def __init__(
        self,
        channels: int,
        edge_channels: int,
        num_clusters: int = 8,
        link_weight: float = 1.0,
        entropy_weight: float = 0.1,
        max_elements: int = 200_000_000,
    ) -> None:
        super().__init__(channels, edge_channels)
        check_count('num_clusters', num_clusters)
        if not (link_weight >= 0 and entropy_weight >= 0):
            raise ValueError(
                f"Expected 'link_weight' and 'entropy_weight' to be at least "
                f'zero (got {link_weight} and {entropy_weight})'
            )
        self.num_clusters = num_clusters
        self.link_weight = link_weight
        self.entropy_weight = entropy_weight
        self.max_elements = max_elements
        self.lin_root = Linear(channels, num_clusters)
        self.lin_node = Linear(channels, num_clusters, bias=False)
        self.lin_edge = Linear(edge_channels, num_clusters, bias=False)

    def pool(self, g: Graphs) -> PoolOutput:
        k = self.num_clusters
        per_pair = len(g.edge_attr) + g.size * self.edge_channels
        check_size(
            k * len(g.x) + k * k * per_pair,
            self.max_elements,
            'elements',
            'max_elements',
            "lower 'num_clusters' or the batch size",
        )
        graph = ops.Graph.of(g.edge_index, len(g.x), len(g.x))
        log_s = self.score(g, graph).log_softmax(dim=1)
        s = log_s.exp()
        s_src = ops.edge_add(graph, None, s, None)
        s_dst = ops.edge_add(graph, s, None, None)

        nodes = Blocks(g.batch, g.size)
        s_t = nodes.pad(s).mT
        x = nodes.product(s_t, nodes.pad(g.x))  # [B, K, C]
        gram = nodes.product(s_t, s_t.mT)  # [B, K, K]

        # With edges along the last axis, the outer product vectorises.
        edges = Blocks(g.edge_batch, g.size)
        left, right = (edges.pad(v).mT.contiguous() for v in (s_src, s_dst))
        outer = (left.unsqueeze(2) * right.unsqueeze(1)).flatten(1, 2)
        edge_attr = edges.product(outer, edges.pad(g.edge_attr))  # [B, KK, D]

        link = _link_loss(g, (s_src * s_dst).sum(dim=1), gram)
        entropy = sum_rows(g.nodes, -(s * log_s).sum(dim=1))
        loss = self.link_weight * link + self.entropy_weight * entropy
        loss = (loss / g.num_nodes.clamp(min=1)).where(g.num_nodes > 0, 0)
        loss = loss.sum() / g.num_nodes.count_nonzero().clamp(min=1)
        return _to_sparse(g, s, x, edge_attr, loss)

    def score(self, g: Graphs, graph: ops.Graph) -> Tensor:
        """Returns each node's logits over the clusters."""
        nodes = self.lin_node(g.x).to(g.x.dtype)
        message = ops.edge_add(graph, None, nodes, self.lin_edge(g.edge_attr))
        return self.lin_root(g.x) + mean_rows(graph, message)


def _link_loss(g: Graphs, agreement: Tensor, gram: Tensor) -> Tensor:
    """Returns each graph's |A - S S'|, with no [N, N] tensor.

    Its square is |A|^2 - 2 <A, S S'> + |S' S|^2, in which `agreement` holds
    S S' at each edge and `gram` is S' S.
    """
    src, dst = g.edge_index
    _, pair, count = (src * len(g.x) + dst).unique(
        return_inverse=True, return_counts=True
    )
    per_edge = count.index_select(0, pair) - 2 * agreement
    square = sum_rows(g.edges, per_edge) + gram.square().sum(dim=(1, 2))
    return square.clamp(min=1e-12).sqrt()  # The root is infinitely steep at 0.


def _to_sparse(
    g: Graphs, s: Tensor, x: Tensor, edge_attr: Tensor, loss: Tensor
) -> PoolOutput:
    """Lists the dense pooled graphs, less what empty graphs would add."""
    num_nodes, k = s.shape
    with_nodes = g.num_nodes.nonzero().view(-1)
    with_edges = g.num_edges.nonzero().view(-1)
    first = ((g.num_nodes > 0).cumsum(0) - 1) * k
    cluster = first.unsqueeze(1) + torch.arange(k, device=s.device)  # [B, K]

    src = cluster[with_edges].repeat_interleave(k, dim=1)
    dst = cluster[with_edges].repeat(1, k)
    node = torch.arange(num_nodes, device=s.device)
    assignment = SelectOutput(
        node_index=node.repeat_interleave(k),
        num_nodes=num_nodes,
        cluster_index=cluster.index_select(0, g.batch).flatten(),
        num_clusters=len(with_nodes) * k,
        weight=s.flatten(),
    )
    return PoolOutput(
        x=select_rows(x, with_nodes).flatten(0, 1),
        edge_index=torch.stack([src, dst]).flatten(1),
        edge_attr=select_rows(edge_attr, with_edges).flatten(0, 1),
        batch=with_nodes.repeat_interleave(k),
        assignment=assignment,
        loss=loss,
    )
