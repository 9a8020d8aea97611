"""Sums and selections of rows, on the route that suits the device.

On a GPU, PyTorch's scatter and the backward pass of `index_select` add with
atomics, in no fixed order. So there, these take other routes at any size.
"""

import math

import torch
from torch import Tensor
from torch_geometric.utils import degree, scatter

from pyg_edgefeat import ops
from pyg_edgefeat.ops.backends import backend_of
from pyg_edgefeat.utils.sharing import shared

#: On fewer numbers than this, sorting the rows costs a CPU more than kernels
#: gain.
MIN_ELEMENTS = 300_000


def on_gpu(tensor: Tensor) -> bool:
    """Whether ops on this tensor run Triton kernels."""
    return backend_of(tensor) == 'gpu'


@shared
def membership(index: Tensor, size: int) -> ops.Graph:
    """Returns the graph that leads from row :obj:`k` to :obj:`index[k]`."""
    return ops.Graph.of_rows(index, size)


def sum_rows(graph: ops.Graph, rows: Tensor) -> Tensor:
    """Returns each target's sum of one row per edge."""
    small = rows.dim() != 2 or _is_small(rows, MIN_ELEMENTS)
    if small and rows.element_size() >= 4 and not on_gpu(rows):
        return scatter(rows, graph.target, dim_size=graph.num_targets)
    return _like(ops.edge_sum(graph, _matrix(rows)), rows)


def count_rows(graph: ops.Graph) -> Tensor:
    """Returns each target's number of edges, as a float."""
    if on_gpu(graph.target):
        return ops.in_degree(graph)
    return degree(graph.target, graph.num_targets)


def mean_rows(
    graph: ops.Graph, rows: Tensor, count: Tensor | None = None
) -> Tensor:
    """Returns each target's mean row, or zeros."""
    count = count_rows(graph) if count is None else count
    count = count.clamp(min=1).view(-1, *[1] * (rows.dim() - 1))
    # A sum in float16 could overflow.
    wide = rows.float() if rows.dtype == torch.float16 else rows
    return (sum_rows(graph, wide) / count).to(rows.dtype)


def mean_and_count(graph: ops.Graph, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each target's mean row, or zeros, and its `log(1 + count)`."""
    count = count_rows(graph).unsqueeze(1)
    return mean_rows(graph, rows, count), count.to(rows.dtype).log1p()


def at_targets(graph: ops.Graph, rows: Tensor) -> Tensor:
    """Returns the row of each edge's target."""
    if not on_gpu(rows):
        return rows.index_select(0, graph.target)
    return _like(ops.edge_add(graph, _matrix(rows), None, None), rows)


def at_sources(graph: ops.Graph, rows: Tensor) -> Tensor:
    """Returns the row of each edge's source."""
    if not on_gpu(rows):
        return rows.index_select(0, graph.source)
    return _like(ops.edge_add(graph, None, _matrix(rows), None), rows)


def select_rows(rows: Tensor, index: Tensor) -> Tensor:
    """Selects rows by an index that serves once, and so gets no graph."""
    return rows[index] if on_gpu(rows) else rows.index_select(0, index)


def select_many_rows(rows: Tensor, index: Tensor) -> Tensor:
    """The same. On a CPU, many get their gradient in a reused buffer."""
    if _is_small(rows, 8 * MIN_ELEMENTS) or on_gpu(rows):
        return select_rows(rows, index)
    graph = ops.Graph(index, index, len(rows), len(rows))
    return ops.edge_add(graph, None, rows, None)


def _is_small(rows: Tensor, limit: int) -> bool:
    """Compiled code asks no size, so that it serves any."""
    return torch.compiler.is_compiling() or rows.numel() < limit


def _matrix(rows: Tensor) -> Tensor:
    if rows.dim() == 2:
        return rows
    return rows.reshape(rows.size(0), math.prod(rows.shape[1:]))


def _like(out: Tensor, rows: Tensor) -> Tensor:
    return out if rows.dim() == 2 else out.view(out.size(0), *rows.shape[1:])
