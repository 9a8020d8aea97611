"""Why a fast path must step aside. Each check gives a reason, or `None`."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.nn.aggr import MeanAggregation, SumAggregation
from torch_geometric.typing import SparseTensor

from pyg_edgefeat.nn.fused.linear import Linear
from pyg_edgefeat.nn.fused.rows import on_gpu
from pyg_edgefeat.ops.backends import backend_of
from pyg_edgefeat.utils import is_static

LINEARS = (Linear, pyg.Linear, torch.nn.Linear)


def size_obstacle(layer: Any, inputs: tuple) -> str | None:
    if not layer.min_edges or torch.compiler.is_compiling():
        return None
    width = 128
    for value in inputs:
        if not isinstance(value, Tensor) or value.dim() != 2:
            continue
        rows, columns = value.shape
        if rows == 2 and not value.is_floating_point():
            limit = layer.min_edges * 128 // width
            small = columns < limit and not (on_gpu(value) or is_static())
            return f'there are fewer than {limit} edges' if small else None
        if value is inputs[0]:
            width = min(max(columns, 32), 128)
    return None


def input_obstacle(inputs: Iterable) -> str | None:
    for value in inputs:
        if isinstance(value, (tuple, list)):
            if reason := input_obstacle(value):
                return reason
        elif isinstance(value, SparseTensor):
            return 'an input is a sparse matrix'
        elif isinstance(value, Tensor):
            if type(value) not in (Tensor, Parameter, EdgeIndex):
                return f'an input is a {type(value).__name__}'
            if value.layout != torch.strided:
                return 'an input is a sparse matrix'
            if backend_of(value) is None:
                return f"there are no kernels for '{value.device.type}'"
            if value.dtype == torch.float64:
                return 'there are no kernels for float64'
    return None


def has_hooks(module: Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def module_obstacle(
    *modules: Module | None, kinds: tuple = LINEARS, bias: bool | None = None
) -> str | None:
    """Why a fast path cannot use these modules without calling them.

    `bias` says whether it counts on a bias in each, or on none.
    """
    for module in modules:
        if module is None:
            continue
        if type(module) not in kinds:
            return f'it does not know the submodule {type(module).__name__}'
        if has_hooks(module):
            return 'a submodule has a hook, or is lazy and has not run yet'
        if 'forward' in module.__dict__:
            return "a submodule's 'forward' is overridden"
        if bias is not None and bias != (module.bias is not None):
            return 'a submodule has gained or lost its bias'
    return None


def call_obstacle(
    layer: Any,
    x: Any,
    edge_index: Tensor | None,
    edges: Tensor | None,
    size: Any = None,
) -> str | None:
    """Why a call is left to PyG: it is unusual, or PyG's to refuse."""
    if edge_index is None:  # Asked about the layer alone.
        return None
    if size is not None:
        return "'size' is given"
    if not isinstance(x, Tensor) and layer.flow != 'source_to_target':
        return 'the graph is bipartite and the flow reversed'
    sides = x if isinstance(x, (tuple, list)) else [x]
    for side in sides:
        if side is None or side.dim() != 2 or not side.is_floating_point():
            return "'x' is not a matrix of features"
    if layer.node_dim not in (0, -2):
        return "'node_dim' is set"
    if not isinstance(edge_index, Tensor) or edge_index.shape[:-1] != (2,):
        return "'edge_index' is not of shape [2, num_edges]"
    if edge_index.dtype not in (torch.long, torch.int):
        return "'edge_index' does not hold integers"
    if isinstance(edge_index, EdgeIndex) and (
        edge_index.num_rows not in (None, sides[0].size(0))
        or edge_index.num_cols not in (None, sides[-1].size(0))
    ):
        return "the 'EdgeIndex' has other sizes than 'x'"
    if edges is not None and (
        edges.dim() not in (1, 2) or edges.size(0) != edge_index.size(1)
    ):
        return 'the edge input is not one row per edge'
    return None


def matrix_obstacle(edge_index: Tensor | None, edge_attr: Any) -> str | None:
    if edge_index is not None and (edge_attr is None or edge_attr.dim() != 2):
        return "'edge_attr' is not a matrix"
    return None


def type_obstacle(edge_index: Tensor | None, edge_type: Any) -> str | None:
    if edge_index is not None and (
        edge_type is None
        or edge_type.dim() != 1
        or edge_type.is_floating_point()
    ):
        return "'edge_type' is not a vector of integers"
    return None


def aggr_obstacle(layer: Any) -> str | None:
    kinds = SumAggregation, MeanAggregation
    if type(layer.aggr_module) not in kinds:
        return f"there is no kernel for aggr='{layer.aggr}'"
    return module_obstacle(layer.aggr_module, kinds=kinds)
