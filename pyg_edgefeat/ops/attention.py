"""Attention over each node's incoming edges, from the scores to the sum.

`keep` multiplies the attention weights, for dropout.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_edgefeat.ops.dense import linear
from pyg_edgefeat.ops.derived import looped
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.neighbors import (
    edge_add,
    edge_dot,
    edge_softmax,
    edge_sum,
    neighbor_sum,
)
from pyg_edgefeat.ops.op import op
from pyg_edgefeat.utils import head_weight


@op(
    source='S H C',
    target='T H? K',
    att_source='H C',
    att_target='H K',
    edge='E D',
    att_edge='H L',
    keep='E H',
    bias='H C',
    saves=True,
)
def additive_attention(
    graph: Graph,
    source: Tensor,
    target: OptTensor,
    att_source: OptTensor,
    att_target: OptTensor,
    edge: OptTensor,
    att_edge: OptTensor,
    keep: OptTensor,
    bias: OptTensor,
    negative_slope: float,
    loops: bool,
) -> Tensor:
    """`bias` plus the sum of `source[j]` under :func:`additive_weights`.

    `keep` does not go with `loops`.
    """
    terms = source, target, att_source, att_target, edge, att_edge
    alpha = additive_weights(graph, *terms, negative_slope, loops)
    alpha = alpha if keep is None else alpha * keep
    out = neighbor_sum(looped(graph) if loops else graph, alpha, source)
    return out if bias is None else out + bias


def check_terms(graph: Graph, *args: Any) -> None:
    """Refuse terms that the kernels, on tensors or arrays, could not read."""
    source, target, att_source, att_target, edge, att_edge, keep, loops = args
    _, heads, width = source.shape
    stands_in = att_target is not None and target is None
    has_scores = edge is not None and att_edge is None
    if (
        all(term is None for term in (att_source, att_target, edge))
        or (stands_in and len(source) != graph.num_targets)
        or (stands_in and att_target.shape[1] != width)
        or (has_scores and edge.shape[1] != heads)
        or (loops and keep is not None)
    ):
        raise ValueError("The arguments of 'additive_attention' do not agree")


def by_head(edge: Any, att: Any) -> Any:
    """`edge` as one row for all heads, or as a row for each."""
    if edge is None or edge.shape[1] == att.shape[1]:
        return edge if edge is None else edge[:, None]
    return edge.reshape(len(edge), *att.shape)


def attend(
    graph: Graph,
    source: Tensor,
    *,
    target: OptTensor = None,
    att_source: OptTensor = None,
    att_target: OptTensor = None,
    edge: OptTensor = None,
    att_edge: OptTensor = None,
    negative_slope: float = 1.0,
    loops: bool = False,
) -> Tensor:
    """:func:`additive_attention` by keywords, with no dropout and no bias."""
    terms = source, target, att_source, att_target, edge, att_edge
    out = additive_attention(graph, *terms, None, None, negative_slope, loops)
    return out.to(source.dtype)  # Under autocast, `att_*` stay wider.


def additive_weights(
    graph: Graph,
    source: Tensor,
    target: OptTensor,
    att_source: OptTensor,
    att_target: OptTensor,
    edge: OptTensor,
    att_edge: OptTensor,
    negative_slope: float,
    loops: bool = False,
) -> Tensor:
    """The softmax of `LeakyReLU(z)`, where `z` adds up to three scores.

    They are `att_source . source[j]`, `att_target . target[i]` and
    `att_edge . edge[k]`. Without `target`, `source` stands in for it. Without
    `att_edge`, `edge` holds the scores. Its heads may lie side by side.

    With `loops`, a new loop on each node replaces those that are stored, and
    its edge score is the mean of the node's others. Their rows come last.
    """
    target = source if target is None else target
    s = None if att_source is None else (source * att_source).sum(dim=2)
    t = None if att_target is None else (target * att_target).sum(dim=2)
    stored = (graph.source == graph.target).unsqueeze(1) if loops else None
    if edge is not None and stored is not None:
        edge = edge.masked_fill(stored, 0)
    if edge is not None and att_edge is not None:
        shared = edge.size(1) == att_edge.size(1)
        edge = linear(edge, att_edge if shared else head_weight(att_edge))
    if stored is None:
        score = (
            edge if s is None and t is None else edge_add(graph, t, s, edge)
        )
        return edge_softmax(graph, score, negative_slope)

    added = min(graph.num_sources, graph.num_targets)
    if edge is not None:
        count = edge_sum(graph, (~stored).float()).clamp(min=1)
        mean = (edge_sum(graph, edge) / count).to(edge.dtype)
        edge = torch.cat([edge, mean[:added]])
    graph = looped(graph)
    score = F.leaky_relu(edge_add(graph, t, s, edge), negative_slope)
    score = score.masked_fill(F.pad(stored, (0, 0, 0, added)), -torch.inf)
    return edge_softmax(graph, score, 1.0)


@op(
    query='T H C',
    key='S H C',
    value='S H C',
    edge='E D',
    weight='H C D',
    keep='E H',
    saves=True,
)
def dot_attention(
    graph: Graph,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edge: OptTensor,
    weight: OptTensor,
    keep: OptTensor,
) -> Tensor:
    """The sum of `value[j] + weight @ edge[k]` under :func:`dot_weights`."""
    alpha = dot_weights(graph, query, key, edge, weight)
    alpha = alpha if keep is None else alpha * keep
    out = neighbor_sum(graph, alpha, value)
    if edge is None or weight is None:
        return out
    pooled = neighbor_sum(graph.incidence(), alpha, edge.unsqueeze(1))
    return out + torch.einsum('thd,hcd->thc', pooled, weight)


def dot_weights(
    graph: Graph,
    query: Tensor,
    key: Tensor,
    edge: OptTensor,
    weight: OptTensor,
) -> Tensor:
    """The softmax of `query[i] . (key[j] + weight @ edge[k]) / sqrt(C)`.

    No edge is projected: queries move into the space of the edge features.
    """
    score = edge_dot(graph, query, key)
    if edge is not None and weight is not None:
        moved = torch.einsum('thc,hcd->thd', query, weight)
        edge = edge.to(moved.dtype).unsqueeze(1)
        score = score + edge_dot(graph.incidence(), moved, edge)
    return edge_softmax(graph, score / math.sqrt(max(query.size(2), 1)), 1.0)
