"""The update after a layer, which PyTorch does in up to four passes."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.op import kernels, op


class Moments(NamedTuple):
    """What batch norm standardises columns by, with no gradient."""

    mean: Tensor
    var: Tensor
    of_batch: bool  # Whether they are the input's own.


def column_moments(x: Tensor) -> Moments:
    """Those of a float32 matrix on the CPU."""
    mean, var = kernels('cpu', 'norms').column_moments(x)
    return Moments(mean, var, of_batch=True)


@op(x='T C', weight='C', bias='C', keep='T C', old='T C', saves=True)
def normalized_update(
    graph: Graph,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    keep: Tensor | None,
    old: Tensor | None,
    eps: float,
    moments: Moments | None,
) -> Tensor:
    """`old + keep * ReLU(norm(x))`. The graph only counts the rows.

    It is batch norm with `moments`, and layer norm without.
    """
    if moments is None:
        out = F.layer_norm(x, x.shape[1:], weight, bias, eps)
    elif moments.of_batch:
        out = F.batch_norm(x, None, None, weight, bias, True, eps=eps)
    else:
        out = F.batch_norm(x, *moments[:2], weight, bias, False, eps=eps)
    out = out.relu() if keep is None else out.relu() * keep
    return out if old is None else old + out
