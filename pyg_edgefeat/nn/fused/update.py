"""Normalisation, ReLU, dropout and a residual, in one op."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, LayerNorm
from torch.overrides import has_torch_function
from torch_geometric.nn import BatchNorm

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.obstacles import module_obstacle
from pyg_edgefeat.ops.backends import backend_of
from pyg_edgefeat.ops.derived import loops_of
from pyg_edgefeat.ops.norms import Moments, column_moments
from pyg_edgefeat.ops.op import is_transformed

MIN_ELEMENTS = 300_000  # On fewer, PyTorch's own calls are as fast.


def fused_update(
    norm: Any,
    new: Tensor,
    old: Tensor | None,
    draw: Callable[[Tensor], Tensor | None],
) -> Tensor | None:
    """`old + draw(new) * ReLU(norm(new))`, or `None` if no kernel helps."""
    if (
        torch.compiler.is_compiling()
        or new.numel() < MIN_ELEMENTS
        or new.dtype != torch.float32
        or len(new) < 2
        or backend_of(new) != 'cpu'
        or is_transformed()
        or has_torch_function((new,))  # It may want to see the norm's call.
    ):
        return None
    if not module_obstacle(norm, kinds=(BatchNorm,)):
        norm = norm.module
    if module_obstacle(norm, kinds=(LayerNorm, BatchNorm1d), bias=True):
        return None
    if (norm.weight.dtype, norm.weight.shape) != (new.dtype, new.shape[1:]):
        return None
    moments = None
    if isinstance(norm, BatchNorm1d):
        optional = norm.momentum, norm.running_mean, norm.running_var
        if not norm.track_running_stats or any(v is None for v in optional):
            return None
        moments = _moments(norm, new)
    terms = new, norm.weight, norm.bias, draw(new), old
    return ops.normalized_update(loops_of(new), *terms, norm.eps, moments)


def _moments(norm: Any, x: Tensor) -> Moments:
    """What `norm` would use. Its running statistics move as in a call."""
    if not norm.training:
        return Moments(norm.running_mean, norm.running_var, of_batch=False)
    moments, rows = column_moments(x), len(x)
    norm.num_batches_tracked += 1
    norm.running_mean.lerp_(moments.mean, norm.momentum)
    norm.running_var.lerp_(moments.var * (rows / (rows - 1)), norm.momentum)
    return moments
