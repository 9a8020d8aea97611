"""The three terms that `ops.messages` add at each edge, and their gradients.

The edge term is one matrix product. It lives only during a call: backward
computes it again, and overwrites it with the gradient of the sum.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from pyg_edgefeat.ops.gpu.kernel import empty, matmul
from pyg_edgefeat.ops.gpu.neighbors import row_sum
from pyg_edgefeat.ops.gpu.sweep import per_edge
from pyg_edgefeat.ops.gpu.topology import SOURCE, TARGET, sorted_by
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.op import common_dtype


class Terms(NamedTuple):
    target: Tensor | None
    source: Tensor
    edge: Tensor | None
    weight: Tensor | None

    def rows(self) -> tuple:
        """The target's, the source's and the edge's rows, and their width."""
        target, source, edge, weight = self
        channels = math.prod(source.shape[1:])
        if edge is not None and weight is not None:
            edge = matmul(edge, weight.flatten(1))
        elif edge is not None and edge.shape[1] != channels:
            raise ValueError(
                f'Edge features must have {channels} channels, like the node '
                f'features that they are added to, but have {edge.shape[1]}'
            )
        return target, source, edge, channels

    def backward(
        self,
        needs: Sequence[bool],
        graph: Graph,
        message: Any,
        inputs: Sequence,
        slots: int = 1,
    ) -> tuple:
        """The four gradients, from the `message` that gives that of the sum.

        `inputs` starts with the result of :meth:`rows`.
        """
        _, source, edge, weight = self
        projected = edge is not None and weight is not None
        shape = graph.num_edges, *source.shape[1:]
        if projected:
            grad = inputs[2].view(shape)
        else:
            grad = empty(source, *shape, dtype=common_dtype(self))
        per_edge(sorted_by(graph, TARGET), message, inputs, grad, slots)
        return self.spread(needs, graph, grad)

    def spread(
        self, needs: Sequence[bool], graph: Graph, grad: Tensor
    ) -> tuple:
        """The four gradients, from that of each edge's sum."""
        _, _, edge, weight = self
        d_edge, d_weight = grad.flatten(1), None
        if edge is not None and weight is not None:
            if needs[3]:
                d_weight = matmul(edge.t(), d_edge).view(weight.shape)
            if needs[2]:
                d_edge = matmul(d_edge, weight.flatten(1).t())
        elif weight is not None:
            d_weight = weight.new_zeros(weight.shape)
        return (
            needs[0] and row_sum(sorted_by(graph, TARGET), grad),
            needs[1] and row_sum(sorted_by(graph, SOURCE), grad),
            d_edge,
            d_weight,
        )
