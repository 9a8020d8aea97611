"""The settings of a training run, their defaults, and its optimiser."""

import math
from dataclasses import dataclass
from typing import Optional

from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from pyg_edgefeat.data.graphs import Graphs
from pyg_edgefeat.nn.models import EdgeGNN
from pyg_edgefeat.nn.models.settings import is_one_wide_graph
from pyg_edgefeat.training.muon import Muon
from pyg_edgefeat.utils import check_count


@dataclass(frozen=True)
class Recipe:
    r"""The arguments of :func:`fit` that shape a run, all filled in, and the
    number of :obj:`steps` in an epoch.
    """

    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    patience: int
    steps: int


def choose_recipe(
    model: EdgeGNN,
    graphs: Graphs,
    *,
    epochs: Optional[int],
    batch_size: Optional[int],
    lr: Optional[float],
    weight_decay: Optional[float],
    patience: Optional[int],
    sampled: Optional[int] = None,
) -> Recipe:
    r"""Fills in what the user left to :obj:`None`.

    Args:
        model: The model to train.
        graphs: Its training data.
        epochs: The most passes over the data.
        batch_size: The number of examples per step.
        lr: The peak learning rate.
        weight_decay: The decoupled weight decay.
        patience: How many epochs to wait for a lower validation loss.
        sampled: With neighbour sampling, the number of labelled nodes, edges
            or pairs. They are then the examples, in place of whole graphs.
    """
    whole = model.level == 'graph'  # Chosen on molecules; the rest on Cora.
    if batch_size is None:
        batch_size = min(max(graphs.num_graphs // 8, 32), 64) if whole else 32
    check_count('batch_size', batch_size)
    steps = math.ceil((sampled or graphs.num_graphs) / batch_size)
    if epochs is None:
        epochs = _default_epochs(steps, whole, sampled is not None)
    check_count('epochs', epochs)
    if lr is None:
        lr = _default_lr(model, graphs, steps)
    if weight_decay is None:
        weight_decay = 0.1 if whole else 0.01
    patience = math.ceil(epochs / 3) if patience is None else patience
    check_count('patience', patience)
    return Recipe(epochs, batch_size, lr, weight_decay, patience, steps)


def make_schedule(model: EdgeGNN, recipe: Recipe) -> LRScheduler:
    r"""Returns the optimiser under a short warm-up and a cosine decay. Muon
    takes the hidden matrices of a graph-level model, and AdamW all else.
    """
    hidden = {
        p
        for part in (model.edges_to_nodes, model.stack, model.head)
        for p in part.parameters()
        if model.level == 'graph' and p.dim() == 2 and min(p.shape) > 1
    }
    optimizer = Muon(
        [p for p in model.parameters() if p in hidden],
        [p for p in model.parameters() if p not in hidden],
        recipe.lr,
        recipe.weight_decay,
    )
    steps = recipe.epochs * recipe.steps
    return LambdaLR(optimizer, lambda step: _warm_cosine(step, steps))


def _default_lr(model: EdgeGNN, graphs: Graphs, steps: int) -> float:
    columns = sum(model.node_encoder.columns.values())
    if model.level == 'node' and is_one_wide_graph(graphs.num_graphs, columns):
        return 3e-3  # Its input weights start small.
    if steps == 1:
        return 1e-2
    return 5e-3 if model.level == 'graph' else 3e-3


def _default_epochs(steps: int, whole: bool, sampled: bool) -> int:
    def enough_for(total: int, least: int, most: int) -> int:
        return min(max(math.ceil(total / steps), least), most)

    if sampled:
        return enough_for(3000, 3, 100)
    if whole:  # 40, but fewer on large sets and more on tiny ones.
        return max(enough_for(2000, 20, 40), enough_for(360, 1, 200))
    return 100 if steps > 1 else 200


def _warm_cosine(step: int, steps: int) -> float:
    warm_up = min((step + 1) / (0.05 * steps), 1.0)
    return warm_up * (1 + math.cos(math.pi * step / steps)) / 2
