from typing import Optional

import torch
from torch import Tensor

from pyg_edgefeat.nn.fused.rows import membership, sum_rows


class Blocks:
    """Lays out each graph's rows in equal blocks, for dense batched kernels.

    A block is as long as the mean graph and a larger graph takes several, so
    padding at most doubles the rows, however unequal the graphs.

    Args:
        batch (torch.Tensor): The graph of each row, in any order.
        num_graphs (int): The number of graphs.
    """

    def __init__(self, batch: Tensor, num_graphs: int) -> None:
        self.num_graphs = num_graphs
        self.length = max(-(-len(batch) // max(num_graphs, 1)), 1)
        self.slot: Optional[Tensor] = None  # One graph is one block as it is.
        if num_graphs == 1:
            self.graph = batch[:1]
            return

        count = batch.bincount(minlength=num_graphs)
        blocks = (count + self.length - 1) // self.length
        start = (blocks.cumsum(0) - blocks) * self.length
        self.slot = start.index_select(0, batch) + rank_in_graph(batch, count)
        self.graph = torch.repeat_interleave(blocks)

    def pad(self, rows: Tensor) -> Tensor:
        """Returns rows as :obj:`[blocks, length, channels]`."""
        shape = len(self.graph), self.length
        if self.slot is not None:
            out = rows.new_zeros(shape[0] * shape[1], rows.size(1))
            rows = out.index_copy_(0, self.slot, rows)
        return rows.unflatten(0, shape)

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        """Returns :obj:`a @ b`, summed over the blocks of each graph."""
        per_block = (a @ b).to(b.dtype)
        return sum_rows(membership(self.graph, self.num_graphs), per_block)


def rank_in_graph(batch: Tensor, count: Tensor) -> Tensor:
    """Numbers the rows of each graph 0, 1, ... in order of appearance."""
    sorted_batch, order = batch.sort(stable=True)
    start = (count.cumsum(0) - count).index_select(0, sorted_batch)
    rank = torch.arange(len(batch), device=batch.device) - start
    return torch.empty_like(rank).scatter_(0, order, rank)
