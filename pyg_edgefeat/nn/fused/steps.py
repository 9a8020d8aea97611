"""Steps that several of our layers have in common."""

from typing import Any

from torch import Tensor
from torch.nn import ReLU

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.obstacles import module_obstacle
from pyg_edgefeat.nn.fused.pyg_base import private

_NARROW = 32  # Edges up to this width are cheaper to project again than keep.


def add_ends(
    graph: ops.Graph,
    src: Tensor,
    dst: Tensor | None,
    edge_attr: Tensor,
    lin: Any,
    slope: float = 1.0,
) -> Tensor:
    """`LeakyReLU(src[j] + dst[i] + lin(edge_attr))` for each edge."""
    if edge_attr.size(1) > _NARROW or module_obstacle(lin):
        z = ops.edge_add(graph, dst, src, lin(edge_attr))
        return z if slope == 1 else ops.rectify(z, None, slope)
    terms = dst, src, kept_for(lin, edge_attr), lin.weight.t(), lin.bias
    return ops.rectified_add(graph, *terms, slope).to(src.dtype)


def kept_for(lin: Any, x: Tensor) -> Tensor:
    """`x`, to be kept for backward: a copy if `lin(x)` would not keep it."""
    return x if lin.weight.requires_grad else private(x)


def is_relu(module: Any) -> bool:
    return module_obstacle(module, kinds=(ReLU,)) is None
