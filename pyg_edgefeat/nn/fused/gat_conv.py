from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.nn.fused.obstacles import (
    aggr_obstacle,
    call_obstacle,
    module_obstacle,
)
from pyg_edgefeat.nn.fused.pyg_base import (
    Nodes,
    aggregated,
    average,
    columns,
    dropout_mask,
    is_mean,
    plus,
    unpack,
)
from pyg_edgefeat.nn.fused.self_loops import loop_features, replace_loops
from pyg_edgefeat.ops import Graph
from pyg_edgefeat.ops.attention import additive_weights


class GATConv(Fused, pyg.GATConv):
    """PyG's :class:`~torch_geometric.nn.conv.GATConv`, fused.

    The attention vector of edges folds into their weight, so that they are
    projected to one number per head.
    """

    def obstacle(
        self,
        x: Any = None,
        edge_index: Any = None,
        edge_attr: Any = None,
        size: Any = None,
        return_attention_weights: Any = None,
    ) -> str | None:
        return (
            aggr_obstacle(self)
            or module_obstacle(
                self.lin, self.lin_src, self.lin_dst, self.lin_edge, bias=False
            )
            or call_obstacle(self, x, edge_index, edge_attr, size)
            or self._width_obstacle(edge_attr)
        )

    def _width_obstacle(self, edge_attr: Tensor | None) -> str | None:
        if edge_attr is None or self.lin_edge is None:
            return None
        fits = columns(edge_attr).size(1) == self.lin_edge.weight.size(1)
        return None if fits else "'edge_attr' does not go with 'edge_dim'"

    @fast_path
    def forward(
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        x_src, x_dst, graph = unpack(self, x, edge_index)
        lin_src, lin_dst = self.lin_src or self.lin, self.lin_dst or self.lin
        heads, lin_edge = (self.heads, self.out_channels), self.lin_edge
        edges = None if lin_edge is None else edge_attr

        # The op adds loops by itself, unless their rows are to be seen.
        loops = self.add_self_loops
        if loops and (
            return_attention_weights
            or is_mean(self)
            or (self.training and self.dropout > 0)
            or not (edges is None or _fills_mean(self.fill_value))
            or self.flow != 'source_to_target'  # PyG's mean ignores the flow.
        ):
            edge_index, edges, graph = _with_loops(
                self, edge_index, edges, graph
            )
            loops = False

        target, att_target = None, self.att_dst.view(heads)
        if x_dst is not x_src or lin_dst is not lin_src:
            target = x_dst.unsqueeze(1)
            att_target = _fold(self.att_dst, lin_dst)
        terms = (
            *(lin_src(x_src).view(x_src.size(0), *heads), target),
            *(self.att_src.view(heads), att_target),
            None if edges is None else columns(edges),
            None if edges is None else _fold(self.att_edge, lin_edge),
        )
        out, alpha = _attend(
            self,
            graph,
            x_dst,
            terms,
            self.negative_slope,
            loops,
            bool(return_attention_weights),
        )
        return _result(self, out, edge_index, alpha)


class GATv2Conv(Fused, pyg.GATv2Conv):
    """PyG's :class:`~torch_geometric.nn.conv.GATv2Conv`, fused."""

    def obstacle(
        self,
        x: Any = None,
        edge_index: Any = None,
        edge_attr: Any = None,
        return_attention_weights: Any = None,
    ) -> str | None:
        if edge_attr is not None and self.lin_edge is None:
            return "'edge_attr' is given without 'edge_dim'"
        return (
            aggr_obstacle(self)
            or module_obstacle(self.lin_edge, bias=False)
            or call_obstacle(self, x, edge_index, edge_attr)
        )

    @fast_path
    def forward(
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        heads = self.heads, self.out_channels
        x_src, x_dst, graph = unpack(self, x, edge_index)
        if self.add_self_loops:
            edge_index, edge_attr, graph = _with_loops(
                self, edge_index, edge_attr, graph
            )

        left = right = self.lin_l(x_src).view(x_src.size(0), *heads)
        if not (self.share_weights and x_dst is x_src):
            right = self.lin_r(x_dst).view(x_dst.size(0), *heads)
        weight = None
        if edge_attr is not None:
            edge_attr = columns(edge_attr)
            weight = self.lin_edge.weight.t().unflatten(1, heads)
        score = ops.additive_score(
            graph,
            right,
            left,
            edge_attr,
            weight,
            self.att.view(heads),
            float(self.negative_slope),
        )
        terms = left, None, None, None, score, None
        out, alpha = _attend(
            self,
            graph,
            x_dst,
            terms,
            1.0,
            False,
            bool(return_attention_weights),
        )
        return _result(self, out, edge_index, alpha)


def _result(
    layer: Any, out: Tensor, edge_index: Tensor, alpha: Tensor | None
) -> Any:
    """Other layers share the edges with loops, so the caller gets a copy."""
    if alpha is None:
        return out
    return out, (
        edge_index.clone() if layer.add_self_loops else edge_index,
        alpha,
    )


def _fold(att: Tensor, lin: Any) -> Tensor:
    """The weight that takes the input of `lin` straight to `att . lin(x)`."""
    weight = lin.weight.unflatten(0, att.shape[1:])
    return (att.permute(1, 2, 0) * weight).sum(dim=1)


def _fills_mean(fill_value: Any) -> bool:
    return isinstance(fill_value, str) and fill_value == 'mean'


def _with_loops(
    layer: Any, edge_index: Tensor, edge_attr: Tensor | None, graph: Graph
) -> tuple[Tensor, Tensor | None, Graph]:
    """PyG's `remove_self_loops`, then its `add_self_loops`."""
    sizes = graph.num_sources, graph.num_targets
    looped = replace_loops(edge_index, graph)
    if edge_attr is not None:
        others = Graph.of(looped.proper, *sizes)
        if looped.place is not None:
            edge_attr = looped.rows(edge_attr)[: others.num_edges]
        if _fills_mean(layer.fill_value):  # The op checks the indices.
            edge_attr = columns(edge_attr)
            fill = average(others, ops.edge_sum(others, edge_attr))
        else:
            fill = loop_features(others, edge_attr, layer.fill_value)
        edge_attr = torch.cat([edge_attr, fill[: min(sizes)]])
    edge_index = looped.edge_index
    return edge_index, edge_attr, layer.graph_of(edge_index, *sizes)


def _attend(
    layer: Any,
    graph: Graph,
    x_dst: Tensor,
    terms: tuple[Tensor, Any, Any, Any, Any, Any],
    slope: float,
    loops: bool,
    with_weights: bool,
) -> tuple[Tensor, Tensor | None]:
    """The layer's output, and maybe its coefficients after dropout.

    `terms` are the tensors that `ops.additive_weights` takes.
    """
    keep, bias = dropout_mask(layer, graph, terms[0]), layer.bias
    inner = None
    if bias is not None and layer.concat and not is_mean(layer):
        inner, bias = bias.view(layer.heads, layer.out_channels), None
    out = ops.additive_attention(graph, *terms, keep, inner, slope, loops)
    out = aggregated(layer, graph, out)
    out = out.flatten(1) if layer.concat else out.mean(dim=1)
    out = plus(out, None if layer.res is None else layer.res(x_dst), bias)
    if not with_weights:
        return out, None
    alpha = additive_weights(graph, *terms, slope)
    return out, alpha if keep is None else alpha * keep
