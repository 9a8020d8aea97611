"""Kernels of `ops.attention`."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.attention import by_head, check_terms
from pyg_edgefeat.ops.cpu.heads import (
    head_dot,
    head_dot_backward,
    head_outer,
    head_product,
)
from pyg_edgefeat.ops.cpu.memory import Array, column_sums, copy, empty, zeros
from pyg_edgefeat.ops.cpu.neighbors import (
    edge_add,
    edge_dot,
    edge_softmax,
    edge_softmax_backward,
    edge_sum,
    in_degree,
    neighbor_sum,
    spread_to_edges,
    sum_into,
)
from pyg_edgefeat.ops.cpu.topology import EDGE, SOURCE, TARGET, replace_loops
from pyg_edgefeat.ops.graph import Graph


def additive_attention(
    graph: Graph,
    source: ndarray,
    target: Array,
    att_source: Array,
    att_target: Array,
    edge: Array,
    att_edge: Array,
    keep: Array,
    bias: Array,
    slope: float,
    loops: bool,
) -> tuple:
    terms = source, target, att_source, att_target, edge, att_edge, keep
    check_terms(graph, *terms, loops)
    s = t = None
    if att_source is not None:
        s = head_dot(source, att_source)
    if att_target is not None:
        t = head_dot(source if target is None else target, att_target)
    if edge is not None and att_edge is not None:
        edge = head_dot(by_head(edge, att_edge), att_edge)
    if loops:
        graph, kept = replace_loops(graph)
        edge = None if edge is None else _with_means(graph, edge[kept])

    score = edge
    if score is None or s is not None or t is not None:
        score = edge_add(graph, t, s, edge)
    alpha = edge_softmax(graph, score, slope)[0]
    out = neighbor_sum(graph, _kept(alpha, keep), source, bias)
    return out, alpha, alpha if slope == 1 else score


def additive_attention_backward(
    grad: ndarray,
    needs: Sequence[bool],
    alpha: ndarray,
    score: ndarray,
    graph: Graph,
    source: ndarray,
    target: Array,
    att_source: Array,
    att_target: Array,
    edge: Array,
    att_edge: Array,
    keep: Array,
    bias: Array,
    slope: float,
    loops: bool,
) -> tuple:
    graph, kept = replace_loops(graph) if loops else (graph, None)
    d_score, d_keep = _through_softmax(
        edge_dot(graph, grad, source),
        needs[6],
        graph,
        alpha,
        score,
        keep,
        slope,
    )
    d_source = sum_into(graph, SOURCE, _kept(alpha, keep), grad)
    d_target = d_att_source = d_att_target = d_edge = d_att_edge = None
    if att_source is not None:
        d_s = edge_sum(graph, d_score, SOURCE)
        d_att_source = head_dot_backward(d_s, source, att_source, d_source)
    if att_target is not None:
        d_t = edge_sum(graph, d_score)
        if target is None:
            d_att_target = head_dot_backward(d_t, source, att_target, d_source)
        else:
            d_target = empty(*target.shape)
            d_att_target = head_dot_backward(
                d_t, target, att_target, d_target, fill=True
            )

    if edge is not None and (needs[4] or needs[5]):
        d_edge = _through_means(graph, d_score) if loops else d_score
        if len(d_edge) < len(edge):
            d_edge, d_kept = zeros(len(edge), d_edge.shape[1]), d_edge
            d_edge[kept] = d_kept
        if att_edge is not None:
            d_e, d_edge = d_edge, empty(*edge.shape) if needs[4] else None
            rows = [by_head(each, att_edge) for each in (edge, d_edge)]
            d_att_edge = head_dot_backward(
                d_e, rows[0], att_edge, rows[1], fill=True
            )
    return (
        *(d_source, d_target, d_att_source, d_att_target, d_edge, d_att_edge),
        *(d_keep, needs[7] and column_sums(grad)),
    )


def dot_attention(
    graph: Graph,
    query: ndarray,
    key: ndarray,
    value: ndarray,
    edge: Array,
    weight: Array,
    keep: Array,
) -> tuple:
    score = edge_dot(graph, query, key)
    if edge is not None and weight is not None:
        edge_dot(
            graph, head_product(query, weight), edge[:, None], score, EDGE
        )
    score *= query.shape[2] ** -0.5
    alpha = edge_softmax(graph, score, 1.0)[0]
    kept = _kept(alpha, keep)
    out, pooled = neighbor_sum(graph, kept, value), None
    if edge is not None and weight is not None:
        pooled = sum_into(graph, TARGET, kept, edge[:, None], EDGE)
        head_product(pooled, copy(weight.swapaxes(1, 2)), out)
    return out, alpha, pooled


def dot_attention_backward(
    grad: ndarray,
    needs: Sequence[bool],
    alpha: ndarray,
    pooled: ndarray,
    graph: Graph,
    query: ndarray,
    key: ndarray,
    value: ndarray,
    edge: Array,
    weight: Array,
    keep: Array,
) -> tuple:
    kept, d_kept = _kept(alpha, keep), edge_dot(graph, grad, value)
    d_edge = d_weight = None
    if edge is not None and weight is not None:
        moved = head_product(grad, weight)
        edge_dot(graph, moved, edge[:, None], d_kept, EDGE)
        d_edge = spread_to_edges(graph, kept, moved) if needs[3] else None
        del moved
    d_score, d_keep = _through_softmax(
        d_kept, needs[5], graph, alpha, alpha, keep, 1.0
    )
    d_score *= query.shape[2] ** -0.5

    d_query = neighbor_sum(graph, d_score, key)
    if edge is not None and weight is not None:
        if d_edge is not None:
            spread_to_edges(
                graph, d_score, head_product(query, weight), d_edge
            )
        moved = sum_into(graph, TARGET, d_score, edge[:, None], EDGE)
        head_product(moved, copy(weight.swapaxes(1, 2)), d_query)
        d_weight = head_outer(grad, pooled)
        d_weight += head_outer(query, moved)
        del moved
    d_key = sum_into(graph, SOURCE, d_score, query)
    d_value = sum_into(graph, SOURCE, kept, grad)
    return d_query, d_key, d_value, d_edge, d_weight, d_keep


def _kept(alpha: ndarray, keep: Array) -> ndarray:
    if keep is None:
        return alpha
    return np.multiply(alpha, keep, out=empty(*alpha.shape))


def _through_softmax(
    d_kept: ndarray,
    needs_keep: bool,
    graph: Graph,
    alpha: ndarray,
    score: ndarray,
    keep: Array,
    slope: float,
) -> tuple[ndarray, Array]:
    """The gradients of the scores, in place of `d_kept`, and of `keep`."""
    d_keep = _kept(d_kept, alpha) if needs_keep else None
    if keep is not None:
        d_kept *= keep
    edge_softmax_backward(d_kept, (True,), alpha, graph, score, slope, d_kept)
    return d_kept, d_keep


def _with_means(graph: Graph, edge: ndarray) -> ndarray:
    """Append to `edge` the rows of `graph`'s loops: their nodes' means."""
    out = empty(graph.num_edges, edge.shape[1])
    stored, added = out[: len(edge)], out[len(edge) :]
    stored[...], added[...] = edge, 0
    np.divide(edge_sum(graph, out)[: len(added)], _others(graph), out=added)
    return out


def _through_means(graph: Graph, grad: ndarray) -> ndarray:
    others = _others(graph)
    count = len(grad) - len(others)
    d_sum = zeros(graph.num_targets, grad.shape[1])
    np.divide(grad[count:], others, out=d_sum[: len(others)])
    return edge_add(graph, d_sum, None, grad)[:count]


def _others(graph: Graph) -> ndarray:
    """How many other edges share a target with each loop, or else 1."""
    degree = in_degree(graph)[: graph.num_sources, None]
    return np.maximum(degree - 1, 1)
