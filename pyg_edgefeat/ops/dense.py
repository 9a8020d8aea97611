"""Dense ops, on kernels only where those beat PyTorch on the CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_edgefeat.ops.backends import backend_of
from pyg_edgefeat.ops.op import is_transformed, kernels, needs_definition

#: Up to this many outputs, BLAS wastes most of its vectors.
NARROW = 4
# Below these sizes, calling a kernel costs what it gains.
_MIN_PRODUCTS = 1_500_000
_MIN_ELEMENTS = 200_000
_MIN_FRESH = 2_000_000  # Elements, from which `malloc` maps fresh pages.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The same as :func:`torch.nn.functional.linear`.

    Large float32 results go into reused buffers. Narrow products run on a
    kernel, and so do large ones on AMD processors, where MKL is slower.
    """
    if (
        _is_eager(x)
        and x.numel() * max(weight.shape[0], 32) >= _MIN_PRODUCTS
        and _are_plain_matrices(x, weight)
        and x.shape[1] == weight.shape[1]
        and weight.numel() > 0
        and (
            bias is None
            or (_is_plain(bias) and bias.shape == weight.shape[:1])
        )
        and (
            (weight.shape[0] <= NARROW and x.numel() >= 2 * _MIN_ELEMENTS)
            or x.shape[0] * max(weight.shape) >= _MIN_FRESH
            or kernels('cpu', 'dense').beats_blas(x.shape[0], weight.numel())
        )
    ):
        return _Linear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def rectify(
    x: Tensor, other: Tensor | None = None, slope: float = 0
) -> Tensor:
    """`LeakyReLU(x + other)`, in one pass and into a reused buffer."""
    if (
        _is_eager(x)
        and x.numel() >= _MIN_ELEMENTS
        and slope >= 0
        and _are_plain_matrices(x, x if other is None else other)
        and (other is None or other.shape == x.shape)
    ):
        return _Rectify.apply(x, other, float(slope))
    if slope != 0:
        return F.leaky_relu(x if other is None else x + other, slope)
    return x.relu() if other is None else (x + other).relu_()


def _is_eager(x: Tensor) -> bool:
    return not torch.compiler.is_compiling() and type(x) is Tensor


def _are_plain_matrices(*tensors: Tensor) -> bool:
    return not (torch.is_autocast_enabled('cpu') or is_transformed()) and all(
        t.dim() == 2 and _is_plain(t) for t in tensors
    )


def _is_plain(t: Tensor) -> bool:
    return (
        type(t) in (Tensor, torch.nn.Parameter)
        and t.dtype is torch.float32
        and backend_of(t) == 'cpu'
        and t.layout is torch.strided
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        return kernels('cpu', 'dense').linear(
            x, weight.numpy(force=True), bias
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        x, weight = ctx.saved_tensors
        needs = ctx.needs_input_grad
        if needs_definition(grad):
            return (
                grad @ weight,
                grad.t() @ x,
                grad.sum(0) if needs[2] else None,
            )
        backward = kernels('cpu', 'dense').linear_backward
        return tuple(backward(grad, needs, x, weight.numpy(force=True)))


class _Rectify(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, other: Any, slope: float) -> Tensor:
        out = kernels('cpu', 'dense').rectify(x, other, slope)
        ctx.slope = slope
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        (out,) = ctx.saved_tensors
        if needs_definition(grad):
            grad = grad.where(out > 0, grad * ctx.slope)
        else:
            grad = kernels('cpu', 'dense').rectify_backward(
                grad, out, ctx.slope
            )
        return grad, grad if ctx.needs_input_grad[1] else None, None
