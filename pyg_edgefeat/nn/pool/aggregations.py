"""PyG's aggregations over the rows of each graph, on the fused ops."""

import torch
from torch import Tensor
from torch_geometric.nn import aggr
from torch_geometric.typing import OptTensor

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.rows import mean_rows, membership, sum_rows


class GraphAggregation(aggr.Aggregation):
    """Base class of the aggregations, which implement :meth:`read`."""

    def forward(
        self,
        x: Tensor,
        index: Tensor,
        ptr: OptTensor = None,
        dim_size: int = 1,
        dim: int = -2,
    ) -> Tensor:
        return self.read(membership(index, dim_size), x)

    def read(self, graph: ops.Graph, x: Tensor) -> Tensor:
        """Returns one row per target of a :func:`membership` graph."""
        raise NotImplementedError


class GraphSum(GraphAggregation):
    """The sum of the rows."""

    def read(self, graph: ops.Graph, x: Tensor) -> Tensor:
        # The product makes the gradient contiguous. A slice of the joined
        # readouts' would take ten times as long to gather from.
        return sum_rows(graph, x) * 1


class GraphMean(GraphAggregation):
    """The mean of the rows."""

    def read(self, graph: ops.Graph, x: Tensor) -> Tensor:
        return mean_rows(graph, x)


class GraphMax(GraphAggregation):
    """The maximum of the rows. Tied rows share the gradient evenly."""

    def read(self, graph: ops.Graph, x: Tensor) -> Tensor:
        return ops.sum_and_max(graph, x)[:, 1].contiguous()


class GraphMixed(GraphAggregation):
    r"""Joins :math:`\sum / \sqrt{ns}`, a quarter of the maximum, and
    :math:`\log((n + 1) / (s + 1))`, for :math:`n` rows where :math:`s` are
    usual.

    A sum runs wild on a graph much larger than those in training, and a mean
    forgets how often something occurs. This lies between them.
    """

    mean_size = 1.0  # s

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.out_channels = 2 * channels + 1

    def read(self, graph: ops.Graph, x: Tensor) -> Tensor:
        count = ops.in_degree(graph).unsqueeze(1)
        count = count.to(torch.promote_types(x.dtype, count.dtype))
        total, best = ops.sum_and_max(graph, x).unbind(dim=1)
        parts = (
            total * (count.clamp(min=1) * self.mean_size).rsqrt(),
            best / 4,  # Or it drowns the sum.
            ((count + 1) / (self.mean_size + 1)).log(),
        )
        return torch.cat(parts, dim=1).to(x.dtype)


class GraphAttention(GraphAggregation, aggr.AttentionalAggregation):
    """The mean of the rows, weighted by the softmax of their gates."""

    def read(self, graph: ops.Graph, x: Tensor) -> Tensor:
        return _attend(graph, self.gate_nn(x), x)


class GraphSet2Set(GraphAggregation, aggr.Set2Set):
    """Set2Set: an LSTM's queries, each joined to the rows it attends to."""

    def read(self, graph: ops.Graph, x: Tensor) -> Tensor:
        out, state = x.new_zeros(1, graph.num_targets, self.out_channels), None
        dtype = self.lstm.weight_ih_l0.dtype
        for _ in range(self.processing_steps):
            # oneDNN has no bfloat16 LSTM for CPUs without AVX-512.
            with torch.autocast('cpu', enabled=False):
                query, state = self.lstm(out.to(dtype), state)
            score = ops.edge_dot(graph, query.transpose(0, 1), x.unsqueeze(1))
            out = torch.cat([query, _attend(graph, score, x)[None]], dim=2)
        return out[0]


def _attend(graph: ops.Graph, score: Tensor, x: Tensor) -> Tensor:
    weight = ops.edge_softmax(graph, score.to(x.dtype), 1.0)
    return ops.neighbor_sum(graph, weight, x.unsqueeze(1)).squeeze(1)
