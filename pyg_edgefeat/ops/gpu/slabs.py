"""Two layouts of rows for pairs of a node and a type, and their products.

In both, `x` has a row per node and `weight` a matrix per type.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_edgefeat.ops.gpu.kernel import matmul
from pyg_edgefeat.ops.gpu.neighbors import row_sum
from pyg_edgefeat.ops.gpu.topology import Runs, ceil_div, offsets

_BLOCKS_PER_TYPE = 8  # More blocks pad less, but copy more matrices.


class Grid:
    """A row for each node, and each of `group` types from the `first`."""

    def __init__(self, nodes: int, first: int, group: int) -> None:
        self.shape, self.types = (nodes, group), slice(first, first + group)

    def project(
        self, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        """Each row's node, times the matrix of its type, plus its bias."""
        rows = matmul(x, weight[self.types].transpose(0, 1).flatten(1))
        if bias is not None:
            rows += bias[self.types].flatten()
        return rows.view(-1, weight.shape[2])

    def collect(
        self, rows: Tensor, weight: Tensor, total: Tensor | None
    ) -> Tensor:
        """Add to `total` each node's rows, times their types' matrices."""
        rows, weight = self._wide(rows), weight[self.types].flatten(0, 1)
        if total is None:
            return matmul(rows, weight)
        if rows.dtype == weight.dtype == torch.float32:
            return total.addmm_(rows, weight)
        return total.float().add_(matmul(rows, weight))

    def outer(self, x: Tensor, rows: Tensor) -> Tensor:
        """For each type, the sum of the outer products of node and row."""
        out = matmul(x.t(), self._wide(rows))
        return out.unflatten(1, (self.shape[1], -1)).transpose(0, 1)

    def node_sums(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, self.shape).sum(dim=1)

    def type_sums(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, self.shape).sum(dim=0)

    def _wide(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, self.shape).flatten(1)


class Blocks:
    """A row for each pair that occurs, with the methods of a :class:`Grid`.

    Each type's rows are padded to whole blocks, so one batched product applies
    every matrix. Sizes are upper bounds, so the host need not wait.

    Each edge has a `row`, each row a `node` and each block a `type`. Edges of
    unknown type, padding rows and spare blocks point one past the last row,
    node or type, and so join no run.
    """

    def __init__(
        self, node: Tensor, nodes: int, edge_type: Tensor, types: int
    ) -> None:
        size = max(ceil_div(len(node), _BLOCKS_PER_TYPE * types), 1)
        blocks, device = len(node) // size + types, node.device
        self.shape, self.count = (blocks, size), blocks * size
        self.nodes, self.types = nodes, types

        key, order = (edge_type * nodes + node).sort(stable=True)
        seen = offsets(key != F.pad(key, (1, 0), value=-1)[:-1])
        first_key = torch.arange(types + 1, device=device) * nodes
        first_pair = seen[torch.searchsorted(key, first_key)]
        first_block = offsets(ceil_div(first_pair.diff(), size))
        shift = first_block * size - first_pair
        pair = torch.empty_like(order).scatter_(0, order, seen[1:] - 1)
        self.row = (pair + shift[edge_type]).where(
            edge_type < types, self.count
        )

        block = torch.arange(blocks, device=device)
        self.type = torch.searchsorted(first_block[1:], block, right=True)
        self.node = self.row.new_full([self.count + 1], nodes)
        self.node = self.node.scatter_(0, self.row, node.long())[:-1]

    def project(
        self, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        rows = matmul(self._of_nodes(x), self._of_types(weight))
        if bias is not None:
            rows += self._of_types(bias).unsqueeze(1)
        return rows.flatten(0, 1)

    def collect(self, rows: Tensor, weight: Tensor, total: None) -> Tensor:
        rows = matmul(rows.unflatten(0, self.shape), self._of_types(weight))
        return self.node_sums(rows.flatten(0, 1))

    def outer(self, x: Tensor, rows: Tensor) -> Tensor:
        blocks = matmul(self._of_nodes(x).mT, rows.unflatten(0, self.shape))
        return row_sum(self._by_type, blocks)

    def node_sums(self, rows: Tensor) -> Tensor:
        return row_sum(self._by_node, rows)

    def type_sums(self, rows: Tensor) -> Tensor:
        return row_sum(self._by_type, rows.unflatten(0, self.shape).sum(dim=1))

    @cached_property
    def _by_node(self) -> Runs:
        return Runs.of(self.node, self.nodes, self.types)

    @cached_property
    def _by_type(self) -> Runs:
        return Runs.of(self.type, self.types, self.shape[0])

    def _of_nodes(self, x: Tensor) -> Tensor:
        rows = F.pad(x, (0, 0, 0, 1)).index_select(0, self.node)
        return rows.unflatten(0, self.shape)

    def _of_types(self, weight: Tensor) -> Tensor:
        return weight.index_select(0, self.type.clamp(max=self.types - 1))
