"""Bipartite input for layers that know only one set of nodes."""

from typing import Union

import torch
from torch import Tensor
from torch.nn import Module

from pyg_edgefeat.utils.sharing import shared

Nodes = Union[Tensor, tuple[Tensor, Tensor]]
Channels = Union[int, tuple[int, int]]


def call_on_union(
    conv: Module, x: Nodes, edge_index: Tensor, edge_attr: Tensor
) -> Tensor:
    """Runs a layer on both sides as one graph, and returns the targets."""
    if isinstance(x, Tensor):
        return conv(x, edge_index, edge_attr)
    x_src, x_dst = x
    num_dst = x_dst.size(0)
    edge_index = _shift_sources(edge_index, num_dst)
    return conv(torch.cat([x_dst, x_src]), edge_index, edge_attr)[:num_dst]


@shared
def _shift_sources(edge_index: Tensor, shift: int) -> Tensor:
    return torch.stack([edge_index[0] + shift, edge_index[1]])
