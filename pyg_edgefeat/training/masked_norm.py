"""Batch normalisation that leaves padding out of its statistics."""

from collections.abc import Callable
from typing import Any, NamedTuple, Optional

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode


class MaskedBatchNorm(TorchFunctionMode):
    r"""A block in which every batch normalisation counts only real rows,
    including those inside PyG's layers.

    Args:
        *masks: Which rows are real, at least two of them. An input gets the
            mask that has its length.
    """

    def __init__(self, *masks: Tensor) -> None:
        super().__init__()
        self.masks = {len(mask): mask for mask in masks}
        self.rows: dict[tuple, _Rows] = {}

    def __torch_function__(
        self,
        func: Callable,
        types: Any,
        args: tuple = (),
        kwargs: Optional[dict[str, Any]] = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is not F.batch_norm or not kwargs['training']:
            return func(*args, **kwargs)
        x = args[0]
        key = len(x), torch.promote_types(x.dtype, torch.float32)
        if key not in self.rows:
            self.rows[key] = _Rows.of(self.masks[len(x)], key[1])
        options = (kwargs[k] for k in ('weight', 'bias', 'momentum', 'eps'))
        return _Normalize.apply(self.rows[key], *args, *options)


class _Rows(NamedTuple):
    """What all norms over the same rows need. The first three are columns."""

    is_real: Tensor
    ones: Tensor
    shares: Tensor
    total: Tensor
    freedom: Tensor
    zero: Tensor

    @staticmethod
    def of(mask: Tensor, dtype: torch.dtype) -> '_Rows':
        mask = mask.unsqueeze(1)
        ones = mask.to(dtype)
        total, zero = ones.sum(), ones.new_zeros(())
        return _Rows(mask, ones, ones / total, total, total - 1, zero)


class _Normalize(torch.autograd.Function):
    """Autograd's own backward pass would take twice the launches."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: _Rows,
        x: Tensor,
        running_mean: Tensor,
        running_var: Tensor,
        weight: Tensor,
        bias: Tensor,
        momentum: float,
        eps: float,
    ) -> Tensor:
        real = x.to(rows.zero.dtype).where(rows.is_real, rows.zero)
        mean = real.sum(dim=0) / rows.total
        centered = real.addcmul_(rows.ones, mean, value=-1)
        squares = centered.square().sum(dim=0)
        running_mean.lerp_(mean.to(running_mean.dtype), momentum)
        var = squares / rows.freedom
        running_var.lerp_(var.to(running_var.dtype), momentum)
        inverse = (squares / rows.total + eps).rsqrt()
        scale = weight * inverse
        ctx.rows = rows
        ctx.save_for_backward(centered, inverse, scale)
        return torch.addcmul(bias, centered, scale).to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple:
        rows, (centered, inverse, scale) = ctx.rows, ctx.saved_tensors
        grad = grad.to(rows.zero.dtype).where(rows.is_real, rows.zero)
        d_bias = grad.sum(dim=0)
        d_weight = (grad * centered).sum(dim=0) * inverse
        common = torch.addcmul(d_bias, centered, d_weight * inverse)
        d_x = grad.addcmul_(rows.shares, common, value=-1) * scale
        return None, d_x, None, None, d_weight, d_bias, None, None
