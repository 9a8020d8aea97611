"""Sums over neighbours under normalised edge weights, on one set of nodes."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.neighbors import (
    edge_add,
    edge_dot,
    edge_sum,
    in_degree,
    neighbor_sum,
)
from pyg_edgefeat.ops.op import op
from pyg_edgefeat.ops.readout import sum_and_max


@op(x='N C', weight='E', bias='C', saves=True)
def symmetric_sum(
    graph: Graph, x: Tensor, weight: OptTensor, bias: OptTensor, loop: float
) -> Tensor:
    """`D^-1/2 A D^-1/2 x + bias`, with `loop` added to the diagonal of `A`."""
    if weight is None:
        degree = in_degree(graph).to(x.dtype).unsqueeze(1)
    else:
        weight = weight.unsqueeze(1)
        degree = edge_sum(graph, weight)
    degree = degree + loop
    scale = degree.masked_fill(degree == 0, torch.inf).rsqrt()
    return _scaled_sum(graph, x, scale, weight, loop or None, bias)


@op(x='N C', gate='E', bias='C', saves=True)
def node_graph_sum(
    graph: Graph, x: Tensor, gate: Tensor, bias: OptTensor
) -> Tensor:
    """CensNet's node step. An edge's `gate` weighs the rows at both its ends.

    The scale at each end is `(degree + 1)^-1/2`. Loops count for nothing.
    """
    proper, degree = _without_loops(graph, x)
    gate = gate.unsqueeze(1) * proper
    own = edge_sum(graph, gate)
    return _scaled_sum(graph, x, (degree + 1).rsqrt(), gate, own, bias)


@op(edge='E C', gate='N', saves=True)
def line_graph_sum(graph: Graph, edge: Tensor, gate: Tensor) -> Tensor:
    """CensNet's edge step. An edge sums the edges into each of its two ends,
    under that node's `gate`.

    An edge's scale is the number of those others to the power of -1/2. Loops
    count for nothing.
    """
    proper, degree = _without_loops(graph, edge)
    count = edge_add(graph, degree, (degree - 1).clamp(min=0), None)
    scale = count.clamp(min=1).rsqrt() * proper
    total = gate.unsqueeze(1) * edge_sum(graph, scale * edge)
    return scale * edge_add(graph, total, total, None)


@op(weight='E H', x='N C', att='2 C', saves=True)
def edge_shares(
    graph: Graph,
    weight: Tensor,
    x: OptTensor,
    att: OptTensor,
    negative_slope: float,
    floor: float,
) -> Tensor:
    """Each weight's share in the total at its target, if that exceeds `floor`.

    With `x`, weights are first multiplied by the exponential of
    `LeakyReLU(att[0] . x[j] + att[1] . x[i])`. They must not be negative.
    """
    if x is not None and att is not None:
        source, target = (x.unsqueeze(1) * att).sum(dim=2).chunk(2, dim=1)
        score = edge_add(graph, target, source, None)
        score = F.leaky_relu(score, negative_slope)
        # Only an absent edge can exceed the peak. It must not make `inf * 0`.
        present = torch.where(weight > 0, score.detach(), -torch.inf)
        peak = sum_and_max(graph, present)[:, 1]
        peak = edge_add(graph, peak.nan_to_num(neginf=0), None, None)
        weight = (score - peak).clamp(max=10).exp() * weight
    total = edge_sum(graph, weight)
    return weight / edge_add(graph, total.where(total > floor, 1), None, None)


@op(weight='E H', x='N C', saves=True)
def diffuse(graph: Graph, weight: Tensor, x: Tensor, floor: float) -> Tensor:
    """`W D^-1 W^T x` for each head's `W`, where `D` sums its columns."""
    back = graph.reversed()
    shares = edge_shares(back, weight, None, None, 0.0, floor)
    middle = neighbor_sum(back, shares, x.unsqueeze(1))
    return neighbor_sum(graph, weight, middle)


def _scaled_sum(
    graph: Graph,
    x: Tensor,
    scale: Tensor,
    weight: OptTensor,
    own: OptTensor | float,
    bias: OptTensor,
) -> Tensor:
    """`scale (A + own) scale x + bias`, with `weight` in `A`."""
    both = edge_dot(graph, scale.unsqueeze(2), scale.unsqueeze(2))
    weight = both if weight is None else both * weight
    out = neighbor_sum(graph, weight, x.unsqueeze(1)).squeeze(1)
    if own is not None:
        out = out + own * scale.square() * x
    return out if bias is None else out + bias


def _without_loops(graph: Graph, like: Tensor) -> tuple[Tensor, Tensor]:
    """Columns of 1 for an edge that is no loop, and of the degrees by it."""
    proper = (graph.source != graph.target).to(like.dtype).unsqueeze(1)
    return proper, edge_sum(graph, proper)
