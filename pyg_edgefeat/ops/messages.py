"""Ops that compute a nonlinear message per edge.

For the edge `k = j -> i`, each reads `target[i]`, `source[j]` and an edge
term. That is `edge[k] @ weight`, or `edge[k]` itself without a `weight`, or
zero without an `edge`. The CPU kernels keep no message in memory.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import degree, scatter

from pyg_edgefeat.ops.dense import rectify
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.neighbors import edge_add
from pyg_edgefeat.ops.op import op

OptTensor = Tensor | None

#: What :func:`moments` can compute.
MOMENTS = ('sum', 'mean', 'min', 'max', 'var', 'std')
#: PyG's `StdAggregation` gives zero for a variance up to this.
VARIANCE_FLOOR = 1e-5


def _terms(
    graph: Graph,
    target: OptTensor,
    source: Tensor,
    edge: OptTensor,
    weight: OptTensor,
) -> Tensor:
    """The sum of the three terms, for each edge."""
    z = source.index_select(0, graph.source)
    if target is not None:
        z = z + target.index_select(0, graph.target)
    if edge is not None and weight is not None:
        edge = edge @ weight.flatten(1)
    return z if edge is None else z + edge.view(z.shape)


def _sum(graph: Graph, messages: Tensor) -> Tensor:
    return scatter(messages, graph.target, dim_size=graph.num_targets)


@op(source='S C', edge='E D', weight='D C', out='T C')
def relu_sum(
    graph: Graph, source: Tensor, edge: Tensor, weight: OptTensor
) -> Tensor:
    """The sum over incoming edges of `ReLU(source + edge term)`."""
    return _sum(graph, _terms(graph, None, source, edge, weight).relu())


@op(target='T 2 C', source='S 2 C', edge='E D', weight='D 2 C', out='T C')
def gated_softplus_sum(
    graph: Graph,
    target: Tensor,
    source: Tensor,
    edge: OptTensor,
    weight: OptTensor,
) -> Tensor:
    """The sum of `sigmoid(z[0]) * softplus(z[1])`; `z` adds the terms."""
    gate, core = _terms(graph, target, source, edge, weight).unbind(dim=1)
    return _sum(graph, gate.sigmoid() * F.softplus(core))


@op(target='T 2 C', source='S C', out='T C')
def modulated_sum(graph: Graph, target: Tensor, source: Tensor) -> Tensor:
    """The sum of `ReLU(target[0] + target[1] * source)` over edges."""
    shift, scale = target.index_select(0, graph.target).unbind(dim=1)
    x_j = source.index_select(0, graph.source)
    return _sum(graph, (shift + scale * x_j).relu())


@op(source='S C', edge='E C', out='T 2 C')
def gated_sum(graph: Graph, source: Tensor, edge: Tensor) -> Tensor:
    """The sums of `sigmoid(edge) * source` and of `sigmoid(edge)`."""
    gate = edge.sigmoid()
    gated = gate * source.index_select(0, graph.source)
    return torch.stack([_sum(graph, gated), _sum(graph, gate)], dim=1)


@op(source='S C', edge='E C', saves=True)
def gated_mean(
    graph: Graph, source: Tensor, edge: Tensor, eps: float
) -> Tensor:
    """The first sum of :func:`gated_sum`, over the second plus `eps`."""
    gated, gates = gated_sum(graph, source, edge).unbind(dim=1)
    return gated / (gates + eps)


@op(target='T C', source='S C', edge='E D', weight='D C', bias='C')
def rectified_add(
    graph: Graph,
    target: OptTensor,
    source: Tensor,
    edge: Tensor,
    weight: Tensor,
    bias: OptTensor,
    negative_slope: float,
) -> Tensor:
    """`LeakyReLU(z + bias)` for each edge; `z` adds the terms."""
    z = edge_add(graph, target, source, F.linear(edge, weight.t(), bias))
    return z if negative_slope == 1 else rectify(z, None, negative_slope)


@op(
    target='T H C',
    source='S H C',
    edge='E D',
    weight='D H C',
    att='H C',
    out='E H',
)
def additive_score(
    graph: Graph,
    target: Tensor,
    source: Tensor,
    edge: OptTensor,
    weight: OptTensor,
    att: Tensor,
    negative_slope: float,
) -> Tensor:
    """`att . LeakyReLU(z)` for each edge and head; `z` adds the terms."""
    z = _terms(graph, target, source, edge, weight)
    return (att * F.leaky_relu(z, negative_slope)).sum(dim=-1)


@op(
    target='T C',
    source='S C',
    edge='E D',
    weight='D C',
    out=lambda size, names: (size['T'], len(names.split()), size['C']),
    saves=True,
)
def moments(
    graph: Graph,
    target: Tensor,
    source: Tensor,
    edge: OptTensor,
    weight: OptTensor,
    names: str,
) -> Tensor:
    """Several aggregates of the added terms, as `[T, aggregates, C]`.

    `names` lists some of `MOMENTS`, with spaces between them.
    """
    z = _terms(graph, target, source, edge, weight)
    count = degree(graph.target, graph.num_targets, z.dtype).clamp(min=1)
    found = {'sum': _sum(graph, z)}
    found['mean'] = found['sum'] / count.unsqueeze(-1)
    centered = z - found['mean'].index_select(0, graph.target)
    var = found['var'] = _sum(graph, centered.square()) / count.unsqueeze(-1)
    std = var.clamp(min=VARIANCE_FLOOR).sqrt()
    found['std'] = std.masked_fill(var <= VARIANCE_FLOOR, 0)
    for name in ['min', 'max']:
        found[name] = scatter(z, graph.target, 0, graph.num_targets, name)
    return torch.stack([found[name] for name in names.split()], dim=1)
