"""`ops.incident_attention` on low degrees, as attention on the line graph.

Every edge gets as many slots at each end as the highest degree, so no size has
to be read. A spare slot holds the edge itself, with a score of minus infinity.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_edgefeat.ops.gpu import neighbors
from pyg_edgefeat.ops.gpu.topology import (
    SOURCE,
    TARGET,
    Runs,
    index_at,
    longest_run,
    reverse,
    sorted_by,
)
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.op import common_dtype

MAX_DEGREE = 16  # About where running sums begin to move fewer bytes.


class _Slots(NamedTuple):
    ins: Runs  # Those of each edge.
    outs: Runs  # Those that hold each edge.
    spare: Tensor


def fits(graph: Graph) -> bool:
    return 0 < longest_run(graph, TARGET) <= MAX_DEGREE


def attend(
    graph: Graph, query: Tensor, key: Tensor, value: Tensor, slope: float
) -> tuple[Tensor, ...]:
    ins, _, spare = _slots(graph)
    score = neighbors.add(ins, query, key, None, torch.float32)
    alpha = neighbors.softmax(
        ins, score.masked_fill_(spare, -torch.inf), slope
    )
    dtype = common_dtype([query, key, value])
    return neighbors.gather_sum(ins, alpha, value, dtype), score, alpha


def attend_backward(
    grad: Tensor,
    graph: Graph,
    value: Tensor,
    slope: float,
    score: Tensor,
    alpha: Tensor,
) -> tuple[Tensor, ...]:
    ins, outs, _ = _slots(graph)
    d_alpha = neighbors.dot(ins, grad, value, torch.float32)
    d_score = neighbors.softmax_backward(ins, d_alpha, alpha, score, slope)
    return (
        neighbors.row_sum(ins, d_score),
        neighbors.row_sum(outs, d_score),
        neighbors.gather_sum(outs, alpha, grad, grad.dtype),
    )


def _slots(graph: Graph) -> _Slots:
    if 'gpu_slots' in graph.memo:
        return graph.memo['gpu_slots']
    runs, count = sorted_by(graph, TARGET), graph.num_edges
    assert runs.ptr is not None and runs.edge is not None
    device, each = runs.ptr.device, 2 * runs.longest
    # These are [edges, ends, slots].
    node = torch.stack([index_at(graph, TARGET), index_at(graph, SOURCE)], 1)
    node = node.unsqueeze(2)
    own = torch.arange(count, device=device).view(-1, 1, 1)
    position = runs.ptr[node] + torch.arange(runs.longest, device=device)
    held = runs.edge[position.clamp(max=count - 1)]

    spare = position >= runs.ptr[1:][node]
    is_loop = node[:, 0] == node[:, 1]  # It has only one end.
    spare[:, 1] |= is_loop | (held[:, 1] == reverse(graph).unsqueeze(1))
    held = own.where(spare, held).flatten()
    owner = own.expand(spare.shape).contiguous().flatten()

    ptr = torch.arange(0, len(held) + 1, each, device=device)
    readers = each + runs.longest + longest_run(graph, SOURCE)
    graph.memo['gpu_slots'] = _Slots(
        Runs(len(held), count, each, None, owner, held, ptr),
        Runs.of(held, count, readers).leading_to(owner),
        spare.view(-1, 1),
    )
    return graph.memo['gpu_slots']
