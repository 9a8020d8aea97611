"""Training steps of fixed sizes, which a GPU replays as CUDA graphs."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Optional

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.optim.lr_scheduler import LRScheduler
from torch_geometric.utils import cumsum

from pyg_edgefeat import ops
from pyg_edgefeat.data.graphs import Graphs
from pyg_edgefeat.data.padding import (
    Padded,
    Size,
    highest_degree,
    pad,
    padded_size,
)
from pyg_edgefeat.nn.models import EdgeGNN
from pyg_edgefeat.training.cuda_graphs import CudaGraphs
from pyg_edgefeat.training.losses import finite, task_loss
from pyg_edgefeat.training.masked_norm import MaskedBatchNorm
from pyg_edgefeat.training.step import clip_gradients, train_step
from pyg_edgefeat.utils import static_shapes


def padded_loss(
    model: EdgeGNN, batch: Padded, degree: Optional[int] = None
) -> Tensor:
    r"""Returns the loss that the batch would have without its padding.

    A bound on the :obj:`degree` of its nodes saves the kernels launches.
    """
    graphs, norm = batch.graphs, MaskedBatchNorm(batch.is_node, batch.is_edge)
    assert graphs.y is not None
    with static_shapes(), ops.shared_graphs(), norm:
        nodes = len(batch.is_node)
        for end in ops.Graph.of(graphs.edge_index, nodes, nodes).ends:
            end.longest = degree
        return task_loss(model, model(graphs), graphs.y)


class ReplayedEpochs:
    r"""Trains on whole graphs, and waits for the device only between epochs.

    The host knows the size of every graph, so it can choose a batch's padded
    size. It hands over the ids and the learning rate, and the step does the
    rest: batching, forward, backward, clipping and the update.

    Args:
        model: A model that :func:`why_not_replayed` accepts.
        graphs: The prepared training data, whose indices have been checked.
        batch_size: The number of graphs per step.
        schedule: From :func:`make_schedule`, whose optimiser reads no value.
    """

    def __init__(
        self,
        model: EdgeGNN,
        graphs: Graphs,
        batch_size: int,
        schedule: LRScheduler,
    ) -> None:
        self.model, self.graphs, self.schedule = model, graphs, schedule
        self.steps = math.ceil(graphs.num_graphs / batch_size)
        self.mean = [
            max(rows / self.steps, 1)
            for rows in (graphs.num_nodes, graphs.num_edges)
        ]
        self.counts = _counts(graphs)
        self.degree = highest_degree(graphs, *self.mean)

        # A recorded step reads and writes these where they are.
        device, groups = graphs.batch.device, schedule.optimizer.param_groups
        most = math.ceil(graphs.num_graphs / self.steps)
        self.ids = graphs.batch.new_empty(most + 1)
        self.rates = [
            torch.zeros((), dtype=torch.float32, device=device) for _ in groups
        ]
        #: The sums of the labels' losses, and of the gradients' norms.
        self.totals = torch.zeros(2, dtype=torch.float64, device=device)
        self.replay = CudaGraphs(device)

    def train(self, epoch: int) -> float:
        r"""Runs an epoch, and returns its mean loss. A loss that is not finite
        shows only at the end, so the whole epoch is then undone.
        """
        start = copy.deepcopy(self.model.state_dict())
        try:
            return self._train(epoch)
        except FloatingPointError:
            self.model.load_state_dict(start)
            raise

    def _train(self, epoch: int) -> float:
        self.model.train()
        self.totals.zero_()
        table, total = self._shuffled(), 0.0
        counts = self.counts[table.cpu()].sum(dim=1).tolist()
        for ids, (nodes, edges, labels) in zip(table, counts, strict=True):
            if min(nodes, edges) < 2:  # A batch norm treats these apart.
                part = self.graphs.select(ids[ids >= 0])
                total += train_step(self.model, part, self.schedule, epoch)[0]
            elif labels > 0:
                self._launch(ids, padded_size(Size(nodes, edges), *self.mean))
        loss, norm = self.totals.tolist()
        total += finite(loss, 'training loss', epoch)
        finite(norm, 'gradient', epoch)
        labels = sum(row[2] for row in counts)
        return total / labels if labels else math.nan

    def _shuffled(self) -> Tensor:
        """The ids that `batches` would draw, a row each, filled with -1."""
        order = torch.randperm if self.steps > 1 else torch.arange
        ids = order(self.graphs.num_graphs, device=self.ids.device)
        parts = list(ids.tensor_split(self.steps))
        table = pad_sequence(parts, batch_first=True, padding_value=-1)
        return F.pad(table, (0, 1), value=-1)

    def _launch(self, ids: Tensor, size: Size) -> None:
        self.ids.copy_(ids)
        groups = self.schedule.optimizer.param_groups
        for rate, group in zip(self.rates, groups, strict=True):
            rate.fill_(group['lr'])
        self.replay(self._step, size)
        self.schedule.step()

    @torch.enable_grad()
    def _step(self, size: Size) -> None:
        optimizer = self.schedule.optimizer
        optimizer.zero_grad()
        torch.clear_autocast_cache()  # The casts must be recorded too.
        batch = pad(self.graphs, self.ids, size)
        loss = padded_loss(self.model, batch, self.degree)
        loss.backward()
        assert batch.graphs.y is not None
        total = loss.detach() * batch.graphs.y.isfinite().sum()
        self.totals += torch.stack([total, clip_gradients(optimizer)])
        with self._rates_on_device():
            optimizer.step()
        torch.clear_autocast_cache()

    @contextmanager
    def _rates_on_device(self) -> Iterator[None]:
        """Only for a step: the schedule and checkpoints keep plain numbers."""
        optimizer = self.schedule.optimizer
        groups = optimizer.param_groups
        optimizer.param_groups = [
            group | {'lr': rate}
            for group, rate in zip(groups, self.rates, strict=True)
        ]
        try:
            yield
        finally:
            optimizer.param_groups = groups


def _counts(graphs: Graphs) -> Tensor:
    """Each graph's nodes, edges and labels on the host, and then zeros."""
    assert graphs.y is not None
    ptr, unit = graphs.ptr, graphs.unit
    labels = cumsum(graphs.y.isfinite().sum(dim=1)[graphs.order[unit]])
    ends = torch.stack([ptr['node'], ptr['edge'], labels[ptr[unit]]], dim=1)
    return F.pad(ends.diff(dim=0), (0, 0, 0, 1)).cpu()
