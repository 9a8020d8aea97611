# mypy: allow-untyped-defs
"""Kernels of `ops.modulated_sum` and `ops.typed_modulated_sum`.

With types, both ends are projected once for each pair of node and type. The
edges then lead from pairs to pairs, and the same kernels run along them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_edgefeat.ops.gpu.kernel import load, relu, through_relu
from pyg_edgefeat.ops.gpu.pairs import pairs_at
from pyg_edgefeat.ops.gpu.sweep import per_node
from pyg_edgefeat.ops.gpu.topology import (
    SOURCE,
    TARGET,
    index_at,
    sorted_by,
)
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.op import common_dtype


@triton.jit
def _modulate(inputs, i, j, c, mask):
    target, source, width = inputs[:3]
    x = load(source, j * width + c, mask)
    scale = load(target, (2 * i + 1) * width + c, mask)
    return load(target, 2 * i * width + c, mask) + scale * x, scale, x


@triton.jit
def _shared(inputs, k, value):
    """`value`, times the edge's share in a mean if there is one."""
    if inputs[3] is not None:
        value *= tl.load(inputs[3] + k)
    return value


@triton.jit
def _modulated(inputs, i, j, k, c, mask):
    return (_shared(inputs, k, relu(_modulate(inputs, i, j, c, mask)[0])),)


@triton.jit
def _gradient(inputs, z, k, c, mask):
    grad, targets = inputs[4:]
    at = tl.load(targets + k) * inputs[2] + c
    return through_relu(z, _shared(inputs, k, load(grad, at, mask)))


@triton.jit
def _modulated_to_target(inputs, i, j, k, c, mask):
    z, _, x = _modulate(inputs, i, j, c, mask)
    grad = _gradient(inputs, z, k, c, mask)
    return grad, grad * x


@triton.jit
def _modulated_to_source(inputs, j, i, k, c, mask):
    z, scale, _ = _modulate(inputs, i, j, c, mask)
    return (_gradient(inputs, z, k, c, mask) * scale,)


def modulated_sum(graph: Graph, target: Tensor, source: Tensor) -> Tensor:
    inputs = target, source, source.shape[1], None
    return per_node(sorted_by(graph, TARGET), _modulated, inputs, inputs[2:3])


def modulated_sum_backward(
    grad: Tensor, needs: Sequence[bool], graph: Graph, *terms: Tensor
) -> tuple:
    ins, outs = sorted_by(graph, TARGET), sorted_by(graph, SOURCE)
    width = grad.shape[1]
    inputs = *terms, width, None, grad, _targets(graph)
    return (
        needs[0]
        and per_node(ins, _modulated_to_target, inputs, [2, width], 2),
        needs[1] and per_node(outs, _modulated_to_source, inputs, [width]),
    )


def typed_modulated_sum(graph: Graph, *args: Any) -> tuple[Tensor]:
    out: Any = None
    for inputs, (slab, runs) in _slabs(graph, [TARGET], *args):
        rows = per_node(
            runs, _modulated, inputs, inputs[2:3], dtype=torch.float32
        )
        rows = slab.node_sums(rows)
        out = rows if out is None else out.add_(rows)
        del inputs, rows  # Before the next slab's are made.
    return (out.to(common_dtype(args)),)


def typed_modulated_sum_backward(
    grad: Tensor, needs: Sequence[bool], graph: Graph, *args: Any
) -> tuple:
    _, target, source, film, bias, weight, _ = args
    to_target, to_source = (
        needs[1] or needs[3] or needs[4],
        needs[2] or needs[5],
    )
    d_target = d_source = None
    d_film, d_bias, d_weight = [], [], []
    targets, width, dtype = _targets(graph), grad.shape[1], grad.dtype
    for inputs, ins, outs in _slabs(graph, [TARGET, SOURCE], *args):
        inputs = *inputs, grad, targets
        if to_target:
            slab, runs = ins
            rows = per_node(
                runs, _modulated_to_target, inputs, [2 * width], 2, dtype=dtype
            )
            d_target = slab.collect(rows, film.flatten(2).mT, d_target)
            d_film.append(slab.outer(target, rows))
            d_bias.append(slab.type_sums(rows))
        if to_source:
            slab, runs = outs
            rows = per_node(
                runs, _modulated_to_source, inputs, [width], dtype=dtype
            )
            d_source = slab.collect(rows, weight.mT, d_source)
            d_weight.append(slab.outer(source, rows))
        del inputs, rows
    return (
        None,
        d_target,
        d_source,
        needs[3] and torch.cat(d_film).view(film.shape),
        needs[4] and torch.cat(d_bias).view(bias.shape),
        needs[5] and torch.cat(d_weight),
    )


def _targets(graph: Graph) -> Tensor:
    return index_at(graph, TARGET).long()


def _slabs(
    graph: Graph,
    ends: list[int],
    edge_type: Tensor,
    target: Tensor,
    source: Tensor,
    film: Tensor,
    bias: Tensor,
    weight: Tensor,
    mean: bool,
) -> Iterator[tuple]:
    """For a few types at a time, the inputs of `_modulated`, and for each of
    the `ends` its slab and the runs that lead to the rows of the other.
    """
    both = [
        pairs_at(graph, e, edge_type, len(weight)) for e in (SOURCE, TARGET)
    ]
    outs, ins = both
    runs = {end: both[end].runs_to(both[1 - end].row) for end in ends}
    for n in range(len(ins.slabs)):
        yield (
            (
                ins.slabs[n].project(target, film.flatten(2), bias.flatten(1)),
                outs.slabs[n].project(source, weight, None),
                weight.shape[2],
                ins.shares if mean else None,
            ),
            *((both[end].slabs[n], runs[end][n]) for end in ends),
        )
