from dataclasses import dataclass
from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric.nn.inits import reset

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.rows import membership
from pyg_edgefeat.utils import (
    check_batch,
    check_count,
    check_edge_index,
    check_features,
    is_static,
)
from pyg_edgefeat.utils.sharing import shared


@dataclass
class Graphs:
    """A checked batch of graphs, as readouts and pooling layers see it."""

    x: Tensor
    edge_index: Tensor
    edge_attr: Tensor
    batch: Tensor
    size: int

    def __post_init__(self) -> None:
        #: The graph of each edge.
        self.edge_batch = _edge_batch(self.batch, self.edge_index)

    @property
    def nodes(self) -> ops.Graph:
        """Leads from each node to its graph."""
        return membership(self.batch, self.size)

    @property
    def edges(self) -> ops.Graph:
        """Leads from each edge to its graph."""
        return membership(self.edge_batch, self.size)

    @property
    def num_nodes(self) -> Tensor:
        """The number of nodes in each graph."""
        return self.batch.bincount(minlength=self.size)

    @property
    def num_edges(self) -> Tensor:
        """The number of edges in each graph."""
        return self.edge_batch.bincount(minlength=self.size)


class GraphModule(torch.nn.Module):
    """Base class of the modules that take a whole batch of graphs."""

    def __init__(self, channels: int, edge_channels: Optional[int]) -> None:
        super().__init__()
        check_count('channels', channels)
        if edge_channels is not None:
            check_count('edge_channels', edge_channels)
        self.channels = channels
        self.edge_channels = edge_channels

    def reset_parameters(self) -> None:
        """Resets all learnable parameters of the module."""
        for child in self.children():
            reset(child)

    def check_inputs(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Optional[Tensor],
        batch: Optional[Tensor],
        batch_size: Optional[int],
    ) -> Graphs:
        """Checks the arguments of :meth:`forward` and fills in defaults.

        Without :obj:`edge_channels`, every edge has the weight one.
        """
        dtype = self._dtype(x)
        # Also under autocast: half precision cannot count a graph's rows.
        x = check_features(x, 'x', None, self.channels, dtype, 'node').to(
            dtype
        )
        edge_index = check_edge_index(edge_index, len(x))
        num_edges = edge_index.size(1)
        if self.edge_channels is not None:
            edge_attr = check_features(
                edge_attr, 'edge_attr', num_edges, self.edge_channels, dtype
            ).to(dtype)
        elif edge_attr is None:
            edge_attr = x.new_ones(1, 1).expand(num_edges, 1)
        else:
            raise ValueError(
                f"Expected 'edge_attr' to be None, as '{type(self).__name__}' "
                f"was built without 'edge_channels' (got edge features)"
            )

        size = _num_graphs(batch) if batch_size is None else batch_size
        batch = check_batch(batch, x, size)
        g = Graphs(x, edge_index, edge_attr, batch, size)
        if size > 1 and not (torch.compiler.is_compiling() or is_static()):
            _check_edges_stay_within_graphs(batch, edge_index, g.edge_batch)
        return g

    def _dtype(self, x: Any) -> torch.dtype:
        """Returns the type to compute in: the parameters', or else x's."""
        for parameter in self.parameters():
            return parameter.dtype
        if isinstance(x, Tensor) and x.is_floating_point():
            if torch.is_autocast_enabled(x.device.type):
                return torch.promote_types(x.dtype, torch.float32)
            return x.dtype
        return torch.get_default_dtype()

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.channels}, '
            f'edge_channels={self.edge_channels})'
        )


@shared
def _edge_batch(batch: Tensor, edge_index: Tensor) -> Tensor:
    return batch.index_select(0, edge_index[0])


@shared
def _num_graphs(batch: Any) -> int:
    if not isinstance(batch, Tensor) or batch.numel() == 0:
        return 1
    return max(int(batch.max()), 0) + 1


@shared
def _check_edges_stay_within_graphs(
    batch: Tensor, edge_index: Tensor, source: Tensor
) -> None:
    target = batch.index_select(0, edge_index[1])
    if not source.equal(target):
        k = int((source != target).nonzero()[0])
        raise ValueError(
            f"Expected 'edge_index' to join nodes of one graph (got edge {k} "
            f'from graph {int(source[k])} to graph {int(target[k])})'
        )
