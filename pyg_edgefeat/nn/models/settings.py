"""Checks the settings of :class:`EdgeGNN`, and derives some from data."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_edgefeat.data.collate import as_tensor
from pyg_edgefeat.data.graphs import Graphs, num_columns
from pyg_edgefeat.data.labels import label_key
from pyg_edgefeat.data.pairs import is_undirected
from pyg_edgefeat.data.schema import Schema
from pyg_edgefeat.nn.factory import list_convs
from pyg_edgefeat.nn.models.block import NORMS
from pyg_edgefeat.nn.models.encoder import Encoder
from pyg_edgefeat.nn.pool import READOUTS
from pyg_edgefeat.utils import check_count

TASKS = ('regression', 'binary', 'multiclass')
MAX_CLASSES = 1_000_000
LEVELS = ('graph', 'node', 'edge', 'link')


def settings_for(
    items: list[Data], graphs: Graphs, y: Tensor, task: str, level: str
) -> dict[str, Any]:
    r"""Returns arguments of :class:`EdgeGNN`, as plain data.

    Args:
        items: The training data.
        graphs: The same, collated.
        y: Its labels.
        task: The task.
        level: The level of the labels.
    """
    settings: dict[str, Any] = {
        'node_inputs': Encoder.describe(graphs.nodes),
        'edge_inputs': Encoder.describe(graphs.edges),
        'output_shape': _output_shape(items, y, task, level),
    }
    if level == 'graph':
        counts = graphs.num_nodes, graphs.num_edges
        mean_size = [max(n / graphs.num_graphs, 1.0) for n in counts]
        if graphs.num_graphs >= 5000:  # More data carries a wider model.
            settings['hidden_channels'] = 128
        return settings | {'mean_size': mean_size}
    if graphs.num_graphs == 1:  # One graph is soon learnt by heart.
        settings['dropout'] = 0.5 if level == 'node' else 0.2
    if is_one_wide_graph(graphs.num_graphs, num_columns(graphs.nodes)):
        settings['input_dropout'] = 0.5  # Its inputs are redundant.
        if level == 'node':
            settings['num_layers'] = 2
    if level == 'edge':
        settings['pairs'] = graphs.unit == 'pair'
    if level == 'link':
        settings['symmetric'] = is_undirected(graphs.edge_index)
    return settings


def is_one_wide_graph(num_graphs: int, node_columns: int) -> bool:
    r"""Whether there is a single graph, with over 100 raw inputs per node."""
    return num_graphs == 1 and node_columns > 100


def degree_histogram(graphs: Graphs) -> list[int]:
    r"""Counts the nodes of each in-degree."""
    degree = graphs.edge_index[1].bincount(minlength=graphs.num_nodes)
    return degree.bincount().tolist()


def check_task(task: str, level: str) -> None:
    r"""Refuses a task or level that is unknown, or that do not go together."""
    _check_choice('level', level, LEVELS)
    tasks = ['binary'] if level == 'link' else TASKS
    _check_choice('task', task, tasks, level)


def check_classes(schema: Schema, task: str, level: str) -> None:
    r"""Refuses a task that does not suit a label column of named classes."""
    for name, _, classes in schema.labels if level != 'link' else ():
        suits = task == 'multiclass' or (task, len(classes)) == ('binary', 2)
        if classes and not suits:
            wanted = 'two classes' if task == 'binary' else 'numbers'
            raise ValueError(
                f"Expected label '{name}' to hold {wanted} for task='{task}' "
                f'(got {len(classes)} classes, such as {list(classes[:3])})'
            )


def check_settings(settings: dict[str, Any]) -> None:
    r"""Refuses arguments of :class:`EdgeGNN` that are invalid, or that would
    have no effect.
    """
    level = settings['level']
    check_task(settings['task'], level)
    _check_choice('conv', settings['conv'], [c.name for c in list_convs()])
    _check_choice('norm', settings['norm'], NORMS)
    readouts = READOUTS if level == 'graph' else ()
    _check_choice('readout', settings['readout'], [*readouts, None], level)
    if level != 'graph':
        _check_choice(
            'readout_kwargs', settings['readout_kwargs'], [None], level
        )
    if level in ('graph', 'node'):
        _check_choice('symmetric', settings['symmetric'], [False], level)
    for name in ('hidden_channels', 'edge_channels', 'num_layers'):
        check_count(name, settings[name])
    for name in ('dropout', 'input_dropout'):
        if not 0 <= settings[name] < 1:
            raise ValueError(
                f"Expected '{name}' to lie in [0, 1) (got {settings[name]})"
            )


def _check_choice(
    name: str, value: Any, valid: Sequence[Any], level: str = ''
) -> None:
    if value not in valid:
        where = f' at {level} level' if level else ''
        raise ValueError(
            f"Expected '{name}' to be one of {list(valid)}{where} "
            f'(got {value!r})'
        )


def _output_shape(
    items: list[Data], y: Tensor, task: str, level: str
) -> list[int]:
    key = label_key(items, level)
    labels = (as_tensor(item[key], key) for item in items if key in item)
    if task == 'multiclass':
        # A class may occur only outside the training mask.
        known = torch.cat([label.flatten().double() for label in labels])
        if (last := int(known.nan_to_num(0, 0, 0).max())) >= MAX_CLASSES:
            raise ValueError(
                f"Expected '{key}' to hold classes below {MAX_CLASSES:,} (got "
                f'{last:,}). Number the classes consecutively from 0'
            )
        return [max(last + 1, 2)]
    is_column = any(label.dim() > 1 for label in labels)
    return [y.size(1)] if is_column or y.size(1) > 1 else []
