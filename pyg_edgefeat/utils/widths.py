r"""Heads and residuals, for any number of channels."""

import torch
from torch import Tensor
from torch_geometric.nn import Linear


def head_channels(out_channels: int, heads: int) -> int:
    r"""Returns the least width per head that fills :obj:`out_channels`."""
    return (out_channels + heads - 1) // heads


def head_weight(att: Tensor) -> Tensor:
    r"""Turns :obj:`[H, C]` vectors into the :obj:`[H, H * C]` weight that
    scores each head with its own. One product is faster than one per head.
    """
    eye = torch.eye(att.size(0), dtype=torch.bool, device=att.device)
    return att.where(eye.unsqueeze(2), 0).flatten(1)


def fit_width(channels: int, out_channels: int) -> torch.nn.Module:
    r"""Returns a linear map between two widths, or the identity if they are
    equal.
    """
    if channels == out_channels:
        return torch.nn.Identity()
    return Linear(channels, out_channels, False, weight_initializer='glorot')


def add_residual(out: Tensor, x: Tensor) -> Tensor:
    r"""Returns :obj:`out + x`, or :obj:`out` if their widths differ."""
    return out + x if out.size(-1) == x.size(-1) else out
