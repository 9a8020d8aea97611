"""Time training, batching, readouts, poolings and transforms beside PyG.

PyG's readouts and poolings read no edge features, so its readouts run once on
the nodes and once on the edges, and its poolings do less work than ours. So
does its model, which lacks input scaling, embeddings, gradient clipping, Muon
and the mixed readout. In the rows of the "same model", the peer is EdgeGNN
itself with the kernels switched off.
"""

import argparse
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from graphs import skewed
from measure import seconds
from torch.nn import LayerNorm, Linear, ModuleList
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import MoleculeNet
from torch_geometric.loader import DataLoader
from torch_geometric.utils import to_dense_adj, to_dense_batch

from pyg_edgefeat import EdgeGNN, data, fit, predict
from pyg_edgefeat.nn import POOLS, READOUTS, make_pool, make_readout
from pyg_edgefeat.ops.backends import BACKENDS
from pyg_edgefeat.training.inference import batches

WIDTH, EDGE_WIDTH, EPOCHS = 64, 32, 3
AGGREGATIONS = {
    'sum': lambda width: pyg.SumAggregation(),
    'mean': lambda width: pyg.MeanAggregation(),
    'max': lambda width: pyg.MaxAggregation(),
    'attention': lambda width: pyg.AttentionalAggregation(Linear(width, 1)),
    'set2set': lambda width: pyg.Set2Set(width, 3),
}


class PlainGINE(torch.nn.Module):
    """EdgeGNN's default layers in PyG, after one linear map of the inputs."""

    def __init__(self, graph, dropout):
        super().__init__()
        self.per_graph, self.dropout = len(graph.y) == 1, dropout
        self.lin_node = Linear(graph.num_node_features, WIDTH)
        self.lin_edge = Linear(graph.num_edge_features, EDGE_WIDTH)
        self.convs = ModuleList(
            pyg.GINEConv(pyg.MLP([WIDTH] * 3, norm=None), edge_dim=EDGE_WIDTH)
            for _ in range(3)
        )
        self.norms = ModuleList(LayerNorm(WIDTH) for _ in range(3))
        self.head = pyg.MLP([WIDTH, WIDTH, 1], norm=None)

    def forward(self, batch):
        x = self.lin_node(batch.x.float())
        edge_attr = self.lin_edge(batch.edge_attr.float()).relu()
        for conv, norm in zip(self.convs, self.norms, strict=True):
            new = norm(conv(x, batch.edge_index, edge_attr)).relu()
            x = x + F.dropout(new, self.dropout, self.training)
        if self.per_graph:
            x = pyg.global_add_pool(x, batch.batch)
        return self.head(x)


def without_kernels(function):
    """The same call, on PyG's layers and on plain PyTorch."""
    return patch.dict(BACKENDS, cpu=None)(function)


def models(graphs):
    """Yields each row's name, our function and PyG's, as do those below."""
    model = EdgeGNN.for_data(graphs, 'regression')
    plain = PlainGINE(graphs[0], model.settings['dropout'])
    optimizer = torch.optim.AdamW(plain.parameters(), fused=True)
    loader = DataLoader(graphs, 64, shuffle=True)

    def plain_fit():
        plain.train()
        for _ in range(EPOCHS):
            for batch in loader:
                optimizer.zero_grad()
                F.mse_loss(plain(batch), batch.y).backward()
                optimizer.step()

    @torch.no_grad()
    def plain_predict():
        return torch.cat(list(map(plain.eval(), DataLoader(graphs, 128))))

    train = partial(fit, model, graphs, epochs=EPOCHS, progress=False)
    yield f'`fit`, {EPOCHS} epochs', train, plain_fit
    yield '`fit`, same model', train, without_kernels(train)
    infer = partial(predict, model, graphs)
    yield '`predict`', infer, plain_predict
    yield '`predict`, same model', infer, without_kernels(infer)
    if len(graphs) > 1:
        prepared = model.prepare(graphs, 'train')
        yield (
            'batching, one epoch',
            lambda: list(batches(prepared, 64, shuffle=True)),
            lambda: list(loader),
        )


def readouts(batch):
    """Each function runs forward and backward."""
    x = torch.randn(batch.num_nodes, WIDTH, requires_grad=True)
    edge_attr = torch.randn(batch.num_edges, EDGE_WIDTH, requires_grad=True)
    inputs = x, batch.edge_index, edge_attr, batch.batch

    def step(function):
        def run():
            out = function(*inputs)
            outs = out if isinstance(out, tuple) else [out]
            outs = [o for o in outs if getattr(o, 'requires_grad', False)]
            upstream = [o.detach() for o in outs]
            torch.autograd.grad(
                outs, [x, edge_attr], upstream, allow_unused=True
            )

        return function and run

    for name in READOUTS:
        make = make_pool if name in POOLS else make_readout
        ours = make(name, WIDTH, EDGE_WIDTH)
        yield f'`{name}`', step(ours), step(plain_readout(name, batch))


def plain_readout(name, batch):
    if name in AGGREGATIONS:
        nodes, edges = map(AGGREGATIONS[name], (WIDTH, EDGE_WIDTH))
        return lambda x, index, e, b: (nodes(x, b), edges(e, b[index[0]]))
    if name in ('topk', 'sag'):
        return (pyg.TopKPooling if name == 'topk' else pyg.SAGPooling)(WIDTH)
    if batch.num_graphs == 1:  # A Python loop over edges, or N² memory.
        return None
    if name == 'edge_contraction':
        pool = pyg.EdgePooling(WIDTH)
        return lambda x, index, e, b: pool(x, index, b)
    lin = Linear(WIDTH, 8)

    def diffpool(x, index, e, b):
        x, mask = to_dense_batch(x, b)
        return pyg.dense_diff_pool(x, to_dense_adj(index, b), lin(x), mask)

    return diffpool if name == 'diffpool' else None


def transforms(graphs):
    def apply(transform):
        return transform and (lambda: [transform(graph) for graph in graphs])

    pairs = [
        (data.Symmetrize('max'), T.ToUndirected('max')),
        (data.AddMissingSelfLoops(), T.AddRemainingSelfLoops('edge_attr')),
        (data.PairReverseEdges(), None),
    ]
    if len(graphs) > 1:  # The line graph of the large graph is refused.
        pairs.append((data.ToLineGraph(), T.LineGraph(force_directed=True)))
    for ours, plain in pairs:
        yield f'`{type(ours).__name__}`', apply(ours), apply(plain)


def measure(graphs, budget):
    """Returns the cells of each row. Only the models see all graphs."""
    few = [Data(g.x, g.edge_index, g.edge_attr) for g in graphs[:128]]
    batch, cells = Batch.from_data_list(few), {}
    for name, *pair in (*models(graphs), *readouts(batch), *transforms(few)):
        functions = {i: f for i, f in enumerate(pair) if f}
        for function in functions.values():  # Loads or compiles kernels.
            function()
        times = seconds(functions, budget)
        cells[name] = [f'{1e3 * time:,.1f}' for time in times.values()]
        cells[name] += [f'{times[1] / times[0]:.1f}x'] if pair[1] else ['', '']
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default='data', help='data sets')
    parser.add_argument('--budget', type=float, default=0.3, help='seconds')
    args = parser.parse_args()

    torch.manual_seed(0)
    large = skewed(400_000)
    large.x, large.y = torch.randn(20_000, 16), torch.randn(20_000, 1)
    large.edge_attr = torch.randn(400_000, 8)
    molecules = list(MoleculeNet(args.root / 'MoleculeNet', 'Lipo'))
    left, right = (measure(g, args.budget) for g in (molecules, [large]))

    print(
        f'Milliseconds on {torch.get_num_threads()} thread(s). Models and '
        f'batching see all 4,200 molecules, the rest 128.\n\n'
        '| | Lipophilicity | PyG | Gain | 400,000 edges | PyG | Gain |\n'
        '|---|---:|---:|---:|---:|---:|---:|'
    )
    for name, cells in left.items():
        print('|', ' | '.join([name, *cells, *right.get(name, [''] * 3)]), '|')


if __name__ == '__main__':
    main()
