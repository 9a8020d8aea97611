"""Sum into sources with no races, where threads share edges by target.

Each part owns a range of sources, and adds to their rows directly. For the
others that it reaches it has spare rows, which are merged at the end. In a
batch of graphs, there are hardly any.
"""

import numpy as np
from numpy import ndarray

from pyg_edgefeat.ops.cpu.functions import add_row, clear_row
from pyg_edgefeat.ops.cpu.kernel import Kernel, function, macro
from pyg_edgefeat.ops.cpu.memory import empty
from pyg_edgefeat.ops.cpu.topology import OTHER, TARGET, node_share, sorted_by
from pyg_edgefeat.ops.graph import Graph

# A part reaches `range(LOW, HIGH)` and owns `range(START, STOP)` within it.
# Its spare rows begin at `OFFSET`.
_LOW, _START, _STOP, _HIGH, _OFFSET = range(5)


class PartialSums:
    """The sums in `out`, whose rows have the shape `(slices, channels)`.

    It may lower `parts`, to keep the spare rows well below one per edge.
    Kernels take `arrays`, for :func:`clear_sums` and :func:`row_of`.
    """

    def __init__(self, graph: Graph, parts: int, *row: int) -> None:
        sources = graph.num_sources
        while parts > 1:
            spans = np.empty((parts, 5), np.int64)
            _find_spans(parts, *sorted_by(graph, TARGET), sources, spans)
            rows = 0
            for part, (low, start, stop, high, _) in enumerate(spans.tolist()):
                spans[part, _OFFSET] = rows
                rows += (start - low) + (high - stop)
            if rows <= max(sources, graph.num_edges // 2):
                break
            parts //= 2
        else:
            spans, rows = np.array([[0, 0, sources, sources, 0]], np.int64), 0
        self.parts, self.out = parts, empty(sources, *row)
        self.arrays = spans, self.out, empty(rows, *row)

    def merged(self) -> ndarray:
        if self.parts > 1:
            _merge(self.parts, self.arrays)
        return self.out


@function
def clear_sums(sums: tuple, part: int) -> None:
    for j in range(sums[0][part, _LOW], sums[0][part, _HIGH]):
        clear_row(row_of(sums, part, j))


@macro
def row_of(sums: tuple, part: int, j: int) -> ndarray:
    """Where a part sums for source `j`."""
    spans, out, spare = sums
    start, stop = spans[part, _START], spans[part, _STOP]
    skipped = spans[part, _LOW] + (stop - start if j >= stop else 0)
    row = spans[part, _OFFSET] + j - skipped
    return out[j] if (start <= j) & (j < stop) else spare[row]


@Kernel
def _find_spans(part, parts, ptr, entries, num_sources, spans):
    first, last = node_share(part, parts, ptr)
    num_targets = max(len(ptr) - 1, 1)
    low = start = first * num_sources // num_targets
    high = stop = last * num_sources // num_targets
    if part == parts - 1:
        high = stop = num_sources
    for p in range(ptr[first], ptr[last]):
        low = min(low, entries[p, OTHER])
        high = max(high, entries[p, OTHER] + 1)
    spans[part, _LOW], spans[part, _HIGH] = low, high
    spans[part, _START], spans[part, _STOP] = start, stop


@Kernel
def _merge(part, parts, sums):
    spans, out, _ = sums
    for other in range(parts):
        start = max(spans[part, _START], spans[other, _LOW])
        stop = min(spans[part, _STOP], spans[other, _HIGH])
        for j in range(start, start if other == part else stop):
            add_row(row_of(sums, other, j), out[j])
