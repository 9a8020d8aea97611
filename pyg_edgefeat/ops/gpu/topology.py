"""Check a graph's indices, and sort its edges by either endpoint.

Kernels read only the copies made here, so a later edit of the user's
`edge_index` cannot lead them out of bounds. Under `static_shapes`, nothing is
checked or measured: unless its `End` knows better, any run may then be as long
as all edges together.
"""

from typing import NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_edgefeat import utils
from pyg_edgefeat.ops.graph import Graph

SOURCE, TARGET = 0, 1

Count = TypeVar('Count', int, Tensor)


class Runs(NamedTuple):
    """`size` edges in order of one endpoint, in a run for each of the
    `nodes`. Node `i` has positions `ptr[i]:ptr[i + 1]`, `longest` at most.

    Each position holds the number of an `edge`, that `node` and the `other`
    endpoint. `None` stands for 0, 1, 2 and so on. The first `loops` nodes
    each have a loop as well, numbered from `size` on.
    """

    size: int
    nodes: int
    longest: int = 1
    edge: Tensor | None = None
    node: Tensor | None = None
    other: Tensor | None = None
    ptr: Tensor | None = None
    loops: int | None = None

    @staticmethod
    def of(node: Tensor, count: int, longest: int) -> 'Runs':
        """Sort stably. An edge whose `node` is `count` joins no run."""
        node, edge, ptr = _sort(narrowed(node, count), count)
        return Runs(len(node), count, longest, edge, node, None, ptr)

    @property
    def with_loops(self) -> int:
        """The number of edges and loops together."""
        return self.size + (self.loops or 0)

    def leading_to(self, other: Tensor | None) -> 'Runs':
        """The same runs, given the other endpoint of each edge."""
        if other is not None and self.edge is not None:
            other = other.index_select(0, self.edge)
        return self._replace(other=self.edge if other is None else other)

    def lengths(self, device: torch.device) -> Tensor:
        """The number of edges in each run, in float32."""
        if self.ptr is None:
            return torch.ones(self.nodes, dtype=torch.float32, device=device)
        return self.ptr.diff().float()


def ceil_div(count: Count, size: int) -> Count:
    return (count + (size - 1)) // size


def offsets(counts: Tensor) -> Tensor:
    """The sum of the counts before each one, and then their total."""
    return F.pad(counts.cumsum(0), (1, 0))


def sorted_by(graph: Graph, end: int) -> Runs:
    """The edges in stable order of their `SOURCE` or their `TARGET`."""
    if graph.flipped is not None:
        return sorted_by(graph.flipped, 1 - end)
    if (key := f'gpu_runs{end}') not in graph.memo:
        both = _sorted_ends(graph)
        graph.memo[key] = both[end][1].leading_to(both[1 - end][0])
    return graph.memo[key]


def index_at(graph: Graph, end: int) -> Tensor:
    """The checked `SOURCE` or `TARGET` of each edge."""
    index = _sorted_ends(graph)[end][0]
    return (graph.source, graph.target)[end] if index is None else index


def longest_run(graph: Graph, end: int) -> int:
    """No node has more edges at this end."""
    return _sorted_ends(graph)[end][1].longest


def reverse(graph: Graph) -> Tensor:
    """Each edge's reverse, or -1."""
    if 'gpu_reverse' not in graph.memo:
        if graph.num_sources != graph.num_targets:
            raise ValueError('Edges of a bipartite graph have no reverse')
        index = torch.stack([index_at(graph, end) for end in (SOURCE, TARGET)])
        with utils.static_shapes():  # They have been checked.
            graph.memo['gpu_reverse'] = utils.reverse_edges(index)
    return graph.memo['gpu_reverse']


def _sorted_ends(graph: Graph) -> list[tuple[Tensor | None, Runs]]:
    """Each end's indices and runs. Ends that are new are sorted together."""
    new, size = [], graph.num_edges
    for end, index, count in [
        (graph.ends[SOURCE], graph.source, graph.num_sources),
        (graph.ends[TARGET], graph.target, graph.num_targets),
    ]:
        if end.counts_up:
            end.sorted = None, Runs(size, size)
        elif end.sorted is None:
            new.append((end, index, count))
    if new:
        if graph.target.shape != graph.source.shape:
            raise ValueError('Sources and targets differ in number')
        ends, indices, counts = zip(*new, strict=True)
        index = torch.stack(indices)
        narrow = narrowed(index, max(counts))
        # Sorting is safe on any values, so the check can come after it.
        node, edge, ptr = _sort(narrow, max(counts))
        longest = _check_and_measure(index, ptr, counts)
        for row, (end, count) in enumerate(zip(ends, counts, strict=True)):
            arrays = edge[row], node[row], None, ptr[row, : count + 1]
            most = min(longest[row], end.longest or size)
            end.sorted = narrow[row], Runs(size, count, most, *arrays)
    return [end.sorted for end in graph.ends]


def narrowed(index: Tensor, count: int) -> Tensor:
    """In 32 bits if that holds all nodes and edges: they sort faster."""
    fits = max(count, index.shape[-1]) < 2**31
    return index.to(torch.int32 if fits else torch.int64)


def _sort(index: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """`node`, `edge` and `ptr`, along the last dimension."""
    node, edge = index.sort(stable=True)
    nodes = torch.arange(count + 1, dtype=node.dtype, device=node.device)
    nodes = nodes.expand(*node.shape[:-1], -1).contiguous()
    narrow = node.dtype == torch.int32
    return node, edge, torch.searchsorted(node, nodes, out_int32=narrow)


def _check_and_measure(index: Tensor, ptr: Tensor, counts: tuple) -> list[int]:
    """Check each row, and return its longest run, in one wait."""
    if index.numel() == 0 or utils.is_static():
        return [index.shape[1]] * len(counts)
    lengths = ptr.diff() if max(counts) else ptr
    facts = torch.stack([*index.aminmax(dim=1), lengths.amax(dim=1)])
    lows, highs, longest = facts.tolist()
    for low, high, count in zip(lows, highs, counts, strict=True):
        if low < 0 or high >= count:
            raise IndexError(
                f"'edge_index' holds the index {low if low < 0 else high}, "
                f'but there are {count} nodes, so it must lie in '
                f'[0, {count - 1}]'
            )
    return longest
