from fractions import Fraction

import torch
from torch import Tensor
from torch_geometric.nn.pool.connect import FilterEdges
from torch_geometric.nn.pool.select import SelectOutput
from torch_geometric.utils import scatter

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.linear import Linear
from pyg_edgefeat.nn.fused.rows import (
    at_sources,
    count_rows,
    mean_rows,
    select_many_rows,
    select_rows,
    sum_rows,
)
from pyg_edgefeat.nn.pool.base import Pooling, PoolOutput, tie_tolerance
from pyg_edgefeat.nn.pool.blocks import rank_in_graph
from pyg_edgefeat.nn.pool.graphs import Graphs


class TopKPool(Pooling):
    r"""The pooling of the `"Graph U-Nets"
    <https://arxiv.org/abs/1905.05178>`_ paper, with edges in the score.

    .. math::
        y_i = \frac{\mathbf{p}^{\top} \mathbf{x}_i + \mathrm{mean}_{j \in
        \mathcal{N}(i)} \, \mathbf{q}^{\top} \mathbf{e}_{j,i}}
        {\| [\mathbf{p}, \mathbf{q}] \|}

    Each graph keeps its :math:`\lceil \mathrm{ratio} \cdot N \rceil` best
    nodes, scaled by :math:`\tanh(y_i)`, and the edges between them, all in
    input order. Among scores equal up to rounding, earlier nodes win.

    Args:
        channels (int): Size of each node's features.
        edge_channels (int): Size of each edge's features.
        ratio (float, optional): The share of nodes to keep, in :math:`(0, 1]`.
            (default: :obj:`0.5`)
    """

    def __init__(
        self, channels: int, edge_channels: int, ratio: float = 0.5
    ) -> None:
        super().__init__(channels, edge_channels)
        if not (isinstance(ratio, int | float) and 0 < ratio <= 1):
            raise ValueError(
                f"Expected 'ratio' to be a number in (0, 1] (got {ratio!r})"
            )
        self.ratio = ratio
        self.lin_node = Linear(channels, 1, bias=False)
        self.lin_edge = Linear(edge_channels, 1, bias=False)
        self.connect = FilterEdges()

    def pool(self, g: Graphs) -> PoolOutput:
        score, tolerance = self.score(g)
        kept = select_top(score.detach(), tolerance, self.ratio, g)
        cluster = torch.arange(len(kept), device=kept.device)
        assignment = SelectOutput(kept, len(g.x), cluster, len(kept))

        gate = select_rows(score, kept).tanh().unsqueeze(1)
        x = select_rows(g.x, kept) * gate
        # Filtering edge numbers and selecting rows beats masking the features.
        edge = torch.arange(len(g.edge_attr), device=kept.device)
        out = self.connect(assignment, g.edge_index, edge, g.batch)
        edge_attr = select_many_rows(g.edge_attr, out.edge_attr)
        loss = x.new_zeros(())
        return PoolOutput(
            x, out.edge_index, edge_attr, out.batch, assignment, loss
        )

    def score(self, g: Graphs) -> tuple[Tensor, Tensor]:
        """Returns each node's score and each graph's tolerance for ties."""
        p, q = self.lin_node.weight, self.lin_edge.weight
        nodes, edges = self.project(g)
        graph = ops.Graph.of(g.edge_index, len(g.x), len(g.x))
        y = nodes + mean_rows(graph, edges)
        norm = torch.cat([p, q], dim=1).norm()
        return y / norm, tie_tolerance(g, p / norm, q / norm)

    def project(self, g: Graphs) -> tuple[Tensor, Tensor]:
        """Returns one number per node and one per edge."""
        nodes, edges = self.lin_node(g.x), self.lin_edge(g.edge_attr)
        return nodes.view(-1).to(g.x.dtype), edges.view(-1).to(g.x.dtype)


class SAGPool(TopKPool):
    r"""The pooling of the `"Self-Attention Graph Pooling"
    <https://arxiv.org/abs/1904.08082>`_ paper, with edges in the score.

    It is :class:`TopKPool` with a graph convolution for a score:

    .. math::
        y_i = \frac{\mathbf{p}^{\top} \mathbf{x}_i}{d_i} + \sum_{j \in
        \mathcal{N}(i)} \frac{\mathbf{p}^{\top} \mathbf{x}_j +
        \mathbf{q}^{\top} \mathbf{e}_{j,i}}{\sqrt{d_i d_j}},
        \qquad d_i = 1 + |\mathcal{N}(i)|

    Args:
        channels (int): Size of each node's features.
        edge_channels (int): Size of each edge's features.
        ratio (float, optional): The share of nodes to keep, in :math:`(0, 1]`.
            (default: :obj:`0.5`)
    """

    def score(self, g: Graphs) -> tuple[Tensor, Tensor]:
        graph = ops.Graph.of(g.edge_index, len(g.x), len(g.x))
        nodes, edges = self.project(g)
        norm = (1 + count_rows(graph).to(nodes.dtype)).rsqrt()
        message = (at_sources(graph, nodes) + edges) * at_sources(graph, norm)
        y = norm * (norm * nodes + sum_rows(graph, message))
        return y, tie_tolerance(g, self.lin_node.weight, self.lin_edge.weight)


def select_top(
    score: Tensor, tolerance: Tensor, ratio: float, g: Graphs
) -> Tensor:
    """Returns the best nodes of each graph, in input order."""
    # In integers, because 0.28 * 25 exceeds 7 in floating point.
    top, bottom = Fraction(ratio).limit_denominator(10**9).as_integer_ratio()
    count = g.num_nodes
    k = ((count * top + bottom - 1) // bottom).clamp(min=1)[g.batch]
    order = score.argsort(descending=True, stable=True)
    ranks = rank_in_graph(g.batch[order], count)
    rank = torch.empty_like(ranks).scatter_(0, order, ranks)
    keep = rank < k

    # The nodes whose scores are near the last one to be kept fill their places
    # by position. Rounding to a grid instead would split the ties that
    # straddle a grid line.
    cut = sum_rows(g.nodes, score.where(rank == k - 1, 0))
    near = (score - cut[g.batch]).abs() <= tolerance[g.batch]
    tied = near.nonzero().view(-1)
    graph = g.batch[tied]
    places = scatter(keep[tied].long(), graph, dim_size=g.size)
    position = rank_in_graph(graph, graph.bincount(minlength=g.size))
    keep[tied] = position < places[graph]
    return keep.nonzero().view(-1)
