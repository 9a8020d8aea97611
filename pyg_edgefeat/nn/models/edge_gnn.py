"""A whole model, sized from the data."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Optional, Self, Union

import torch
from torch import Tensor

from pyg_edgefeat import ops
from pyg_edgefeat.data.alignment import align, fit_schema
from pyg_edgefeat.data.collate import GraphData, as_list, collate
from pyg_edgefeat.data.graphs import Graphs, num_columns
from pyg_edgefeat.data.labels import check_outputs, infer_level, read_labels
from pyg_edgefeat.data.pairs import common_neighbors
from pyg_edgefeat.data.schema import Schema
from pyg_edgefeat.data.seeding import seeded
from pyg_edgefeat.nn.fused.linear import Linear
from pyg_edgefeat.nn.fused.rows import select_rows
from pyg_edgefeat.nn.models import storage
from pyg_edgefeat.nn.models.block import Dropout, EdgesToNodes, State
from pyg_edgefeat.nn.models.defaults import spelled_out
from pyg_edgefeat.nn.models.edge_head import EdgeHead
from pyg_edgefeat.nn.models.encoder import Encoder
from pyg_edgefeat.nn.models.scaler import target_scale
from pyg_edgefeat.nn.models.settings import (
    check_classes,
    check_settings,
    check_task,
    degree_histogram,
    is_one_wide_graph,
    settings_for,
)
from pyg_edgefeat.nn.models.stack import Stack, make_blocks, make_stack


class EdgeGNN(torch.nn.Module):
    r"""A graph neural network that learns from node and edge inputs.

    It encodes the inputs, runs a stack of one factory layer with
    normalisation, residuals and dropout, and ends in a two-layer network.
    Build it with :meth:`for_data`. Its :attr:`settings` and its state dict
    are all there is to it, and :meth:`save` keeps both.

    Args:
        task: :obj:`"regression"`, :obj:`"binary"` or :obj:`"multiclass"`.
        level: :obj:`"graph"`, :obj:`"node"`, :obj:`"edge"` or :obj:`"link"`.
        conv: A name from :func:`~pyg_edgefeat.list_convs`.
        readout: At graph level, one of :obj:`READOUTS`; by default
            :obj:`"mixed"`.
        hidden_channels: The width of the nodes.
        edge_channels: The width of the edges, until a layer updates them.
        num_layers: The number of layers.
        dropout: The dropout probability of the nodes' hidden features.
        input_dropout: The dropout probability of the nodes' numeric inputs.
        norm: :obj:`"layer"`, :obj:`"batch"` or :obj:`None`.
        edge_features: If :obj:`False`, all edges look alike to the model.
            This is the baseline that shows what edge features are worth.
        symmetric: At edge and link level, whether both directions get the
            same prediction.
        conv_kwargs: Further arguments of the layer.
        readout_kwargs: Further arguments of the readout or pooling.
        node_inputs: The node inputs, from :meth:`Encoder.describe`.
        edge_inputs: The edge inputs, likewise.
        output_shape: The shape of one prediction.
        mean_size: The mean number of nodes and of edges in a graph.
        pairs: At edge level, whether the model predicts the pairs in
            :obj:`edge_label_index` rather than the stored edges.
        schema: The columns and categories of the training tables, if the data
            came from :func:`~pyg_edgefeat.data.from_tables`.
        num_neighbors: The neighbour sampling that :func:`fit` trained with,
            and that :func:`predict` repeats.
    """

    y_mean: Tensor
    y_std: Tensor

    def __init__(
        self,
        task: str,
        level: str,
        *,
        conv: str = 'gine',
        readout: Optional[str] = None,
        hidden_channels: int = 64,
        edge_channels: int = 32,
        num_layers: int = 3,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        norm: Optional[str] = 'layer',
        edge_features: bool = True,
        symmetric: bool = False,
        conv_kwargs: Optional[dict[str, Any]] = None,
        readout_kwargs: Optional[dict[str, Any]] = None,
        node_inputs: dict[str, Any],
        edge_inputs: dict[str, Any],
        output_shape: Sequence[int],
        mean_size: Sequence[float] = (1.0, 1.0),
        pairs: bool = False,
        schema: Optional[dict[str, Any]] = None,
        num_neighbors: Optional[Sequence[int]] = None,
    ) -> None:
        settings = dict(locals())
        del settings['self'], settings['__class__']
        super().__init__()
        check_settings(settings)
        self.settings = copy.deepcopy(settings)
        self.task, self.level = task, level
        self.edge_features = edge_features
        self.schema = None if schema is None else Schema.from_dict(schema)
        self.output_shape = tuple(output_shape)
        self.unit = 'pair' if pairs or level == 'link' else level

        width = hidden_channels
        self.node_encoder = Encoder(
            width, **node_inputs, dropout=input_dropout
        )
        self.edge_encoder = Encoder(edge_channels, **edge_inputs)
        self.edges_to_nodes = EdgesToNodes(width, edge_channels)

        blocks = make_blocks(self.settings, self.edge_encoder.num_relations)
        self.relational = blocks[0].conv.num_edge_types is not None
        self.settings |= spelled_out(self.settings, blocks[0].conv)

        self.head: torch.nn.Module
        if level == 'graph':
            self.stack: Stack = make_stack(
                self.settings['readout'],
                blocks,
                width,
                mean_size,
                **readout_kwargs or {},
            )
            self.head = Linear(self.stack.out_channels, width)
        elif level == 'node':
            self.stack, self.head = Stack(blocks), Linear(width, width)
        else:
            pair_channels = (
                blocks[-1].edge_channels if self.unit == 'edge' else 1
            )
            self.stack = Stack(blocks)
            self.head = EdgeHead(width, pair_channels, symmetric)
        self.dropout = Dropout(dropout)
        self.output = Linear(width, math.prod(output_shape))
        self.register_buffer('y_mean', torch.zeros(self.output.out_channels))
        self.register_buffer('y_std', torch.ones(self.output.out_channels))

    @classmethod
    @torch.no_grad()
    def for_data(
        cls,
        data: GraphData,
        task: str,
        level: Optional[str] = None,
        *,
        seed: Optional[int] = 0,
        **kwargs: Any,
    ) -> Self:
        r"""Builds a model for this training data, and fits its input and
        target scaling.

        Args:
            data: A graph, a batch, or a collection of graphs. Node inputs are
                :obj:`x` and :obj:`node_type`; edge inputs are
                :obj:`edge_attr`, :obj:`edge_weight` and :obj:`edge_type`. Any
                of them may be absent.
            task: :obj:`"regression"`, :obj:`"binary"` (one or more labels) or
                :obj:`"multiclass"`. NaN marks a missing label.
            level: What is labelled. By default it is told from the labels.
            seed: The seed of the initial weights, or :obj:`None` for
                PyTorch's global generator.
            **kwargs: Further arguments of :class:`EdgeGNN`.
        """
        items = as_list(data)
        level = infer_level(items) if level is None else level
        check_task(task, level)
        if schema := fit_schema(items):
            check_classes(schema, task, level)
            items = align(items, schema, level)
            kwargs['schema'] = schema.to_dict()
            count = sum(len(label.categories) for label in schema.labels)
            if task == 'multiclass' and count > 1:  # Training may lack some.
                kwargs.setdefault('output_shape', [count])
        graphs = collate(items, level)
        y = read_labels(items, graphs, task, level, 'train').cpu()
        graphs = graphs.to(y.device)
        if not kwargs.get('edge_features', True):
            graphs = replace(graphs, edges={})

        kwargs = settings_for(items, graphs, y, task, level) | kwargs
        if kwargs.get('conv') == 'pna' and graphs.num_edges:
            deg = {'deg': degree_histogram(graphs)}
            kwargs['conv_kwargs'] = deg | (kwargs.get('conv_kwargs') or {})
        with seeded(seed):
            model = cls(task, level, **kwargs)
            model.node_encoder.fit(graphs.nodes)
            model.edge_encoder.fit(graphs.edges)
        columns = num_columns(graphs.nodes)
        if level == 'node' and is_one_wide_graph(graphs.num_graphs, columns):
            # Few labels cannot train away the noise of so many weights.
            model.node_encoder.lin.weight *= 0.05
            model.edges_to_nodes.lin.weight *= 0.05
        if task == 'regression':
            mean, std = target_scale(y, model.y_mean.dtype)
            model.y_mean.copy_(mean)
            model.y_std.copy_(std)
        return model

    @classmethod
    def load(cls, path: storage.FilePath) -> Self:
        r"""Opens a file from :meth:`save`, or a checkpoint of :func:`fit`,
        without running code from it. The model is on the CPU, in evaluation
        mode.
        """
        saved = storage.read(path)
        with seeded(0):
            model = cls(**saved['settings'])
        model.to(saved['state']['y_mean'].dtype)
        model.load_state_dict(saved['state'])
        return model.eval()

    def save(self, path: storage.FilePath) -> None:
        r"""Writes the weights, settings, scaling and categories to one file.
        If that fails, a file that was there stays as it was.
        """
        storage.write(path, settings=self.settings, state=self.state_dict())

    @property
    def classes(self) -> dict[str, list[str]]:
        r"""The classes of each label column that held text, in the order of
        their numbers.
        """
        labels = self.schema.labels if self.schema else ()
        return {c.name: list(c.categories) for c in labels if c.categories}

    def prepare(self, data: GraphData, split: Optional[str] = None) -> Graphs:
        r"""Checks, joins and scales graphs once, on the model's device.

        Args:
            data: A graph, a batch, or a collection of graphs.
            split: :obj:`"train"` or :obj:`"val"` to read those labels too.
        """
        graphs = self.read(data, split).to(self.y_mean.device)
        return replace(
            graphs,
            nodes=self.node_encoder.prepare(graphs.nodes, graphs.num_nodes),
            edges=self.edge_encoder.prepare(graphs.edges, graphs.num_edges),
        )

    def read(self, data: GraphData, split: Optional[str] = None) -> Graphs:
        r"""Does what :meth:`prepare` does, short of scaling."""
        labelled = self.level if split else None
        items = align(as_list(data), self.schema, labelled)
        graphs = collate(items, self.level)
        if self.unit == 'pair' and graphs.unit == 'edge':
            graphs = replace(graphs, unit='pair', pairs=graphs.edge_index)
        elif self.unit != graphs.unit:
            raise ValueError(
                "Expected no 'edge_label_index', since the model was built to "
                'label the stored edges from their own features (got one)'
            )
        if split is not None:
            y = read_labels(items, graphs, self.task, self.level, split)
            check_outputs(y, len(self.y_mean), self.task, self.unit, split)
            graphs = replace(graphs, y=y.to(self.y_mean.dtype))
        return graphs if self.edge_features else replace(graphs, edges={})

    def forward(
        self, data: Union[GraphData, Graphs], return_loss: bool = False
    ) -> Union[Tensor, tuple[Tensor, Tensor]]:
        r"""Returns logits, or values in the units of the labels.

        Args:
            data: PyG data, or the result of :meth:`prepare`.
            return_loss: Whether to return the auxiliary loss of the pooling
                layers too. It is zero but for DiffPool.
        """
        graphs = data if isinstance(data, Graphs) else self.prepare(data)
        with ops.shared_graphs():
            out, loss = self.stack(self._encode(graphs))
            out = ops.rectify(self._embed(out, graphs))
        if graphs.sample is not None:
            out = select_rows(out, graphs.sample.rows)
        out = self.output(out) * self.y_std + self.y_mean
        out = out.view(len(out), *self.output_shape)
        return (out, loss) if return_loss else out

    def extra_repr(self) -> str:
        return f'task={self.task!r}, level={self.level!r}'

    def _encode(self, graphs: Graphs) -> State:
        index = graphs.edge_index
        edge_attr = self.edge_encoder(graphs.edges, relu=True)
        x = self.node_encoder(graphs.nodes)
        degree = graphs.sample.degree if graphs.sample else None
        x = self.dropout(self.edges_to_nodes(x, index, edge_attr, degree))
        types = None
        if self.relational:
            types = self.edge_encoder.relations(graphs.edges)
        return State(
            x, index, edge_attr, graphs.batch, graphs.num_graphs, types
        )

    def _embed(self, out: Any, graphs: Graphs) -> Tensor:
        """Returns one row per prediction, from the result of the stack."""
        if self.unit == 'graph':
            return self.head(out)
        if self.unit == 'node':
            return self.head(out.x)
        if self.unit == 'edge':
            return self.head(out.x, out.edge_index, out.edge_attr)
        shared = graphs.sample.shared if graphs.sample else None
        if shared is None:
            shared = common_neighbors(graphs.pairs, out.edge_index, len(out.x))
        shared = shared.to(out.x.dtype).log1p().unsqueeze(1)
        return self.head(out.x, graphs.pairs, shared)
