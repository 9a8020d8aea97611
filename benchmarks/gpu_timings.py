"""The timed parts of `gpu.py`, which starts this file. Each yields rows."""

import argparse
import copy
import json
import statistics
import sys
import traceback
from collections import namedtuple
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
import triton
from devices import DEVICE
from features import PlainGINE
from graphs import load, mock_molecules
from layers import GROUPS, LAYERS
from measure import once, seconds
from op_cases import CASES, FULLEST, arguments, leaves
from speed import PEERS, compare
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_add_pool

from pyg_edgefeat import EdgeGNN, fit
from pyg_edgefeat.ops import backends
from pyg_edgefeat.ops.gpu import kernel, scan, sweep

FIRST_SIX, NEW_EIGHT = GROUPS.values()
Tensors = namedtuple('Tensors', 'x edge_index edge_attr batch y')


def layers(names, graphs, args):
    """Forward plus backward of one layer, beside its faster plain form."""
    names = [name for name in names if name in (args.layers or names)]
    ratios = {graph: [] for graph in graphs}
    for name in names[-1:] if args.tiny and not args.layers else names:
        for graph in graphs:
            setting = name, graph, args.width, 'narrow', 'train'
            try:
                row = compare(*setting, args, DEVICE)
            except RuntimeError as error:  # The other layers may still run.
                traceback.print_exc()
                row = {'graph': graph, 'layer': name, 'error': repr(error)}
            if row.get('speed-up', 0) > 0:  # NaN if no peer fits.
                ratios[graph].append(row['speed-up'])
            yield row
            torch.cuda.empty_cache()
    for graph, found in ratios.items():
        if found:
            yield {
                'graph': graph,
                'layers compared': len(found),
                'geometric mean': statistics.geometric_mean(found),
                'least': min(found),
            }


def epoch(args):
    """One epoch of a 5-layer GINE, once everything is compiled.

    PyG's model does less work (see `features.py`), and so does its optimiser.
    """
    count, batch_size, extra = (8, 4, 1) if args.tiny else (40_000, 128, 10)
    graphs = mock_molecules(count)
    model = EdgeGNN.for_data(
        graphs, 'regression', conv='gine', readout='sum', num_layers=5
    )
    train = partial(fit, model, graphs, batch_size=batch_size, progress=False)
    first, one, more = (
        once(partial(train, epochs=epochs)) for epochs in (1, 1, 1 + extra)
    )
    ours = (more - one) / extra
    yield {
        'model': 'fit',
        'epoch s': ours,
        'whole call for one epoch s': one,
        'first call s': first,
    }

    for workers in [0] if args.tiny else [0, 8]:
        loader = DataLoader(
            graphs,
            batch_size,
            shuffle=True,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=workers > 0,
        )
        for peer in args.peers:
            run = plain_epoch(graphs[0], loader, peer == 'compiled')
            run()
            took = seconds({peer: run}, 0)[peer]
            yield {
                'model': f'PyG, {peer}, {workers} workers',
                'epoch s': took,
                'speed-up': took / ours,
            }


class DeepGINE(PlainGINE):
    """With five layers, and told the batch size, so that it compiles whole."""

    def __init__(self, graph):
        super().__init__(graph, dropout=0.0)
        for modules in self.convs, self.norms:
            modules.extend(copy.deepcopy(modules[: 5 - len(modules)]))
        self.per_graph = False
        self.last, self.head = self.head, torch.nn.Identity()

    def forward(self, batch):
        x = super().forward(batch)
        return self.last(global_add_pool(x, batch.batch, len(batch.y)))


def plain_epoch(graph, loader, compiled):
    model = DeepGINE(graph)
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), fused=True)
    if compiled:
        model = torch.compile(model, dynamic=True)

    def run():
        for batch in loader:
            batch = batch.to(DEVICE, non_blocking=True)
            optimizer.zero_grad()
            out = model(Tensors(*(batch[key] for key in Tensors._fields)))
            F.mse_loss(out, batch.y).backward()
            optimizer.step()

    return run


def bandwidth(args):
    """The tensors of a kernel's launches, counted once each, over their time.

    That is a floor: a node's row is read again for each of its edges.
    """
    repeats = 1 if args.tiny else 10

    def time_of(function):
        function()
        batch = {'': lambda: [function() for _ in range(repeats)]}
        return seconds(batch, 0)[''] / repeats

    def rate(size, took):
        return {'MB': size / 1e6, 'ms': 1e3 * took, 'GB/s': size / took / 1e9}

    source = torch.randn(2 ** (10 if args.tiny else 28), device=DEVICE)
    copy_ = partial(torch.empty_like(source).copy_, source)
    card = rate(2 * source.nbytes, time_of(copy_))
    yield {'kernel': 'copy', **card}

    def timed(function, rows, width, *inputs):
        flat = [*inputs, *(x for t in inputs if type(t) is tuple for x in t)]
        name = ' '.join(
            f.fn.__name__ for f in (function, *flat) if hasattr(f, 'fn')
        )
        sizes, times = found.setdefault(name, ({}, []))
        sizes |= {t.data_ptr(): t.nbytes for t in flat if torch.is_tensor(t)}
        call = partial(kernel.launch, function, rows, width, *inputs)
        times.append(time_of(call))

    for graph in args.large:
        (data,) = load(graph, args.root)
        for case in FULLEST[:2] if args.tiny else FULLEST:
            found = {}
            with (
                patch.object(sweep, 'launch', timed),
                patch.object(scan, 'launch', timed),
            ):
                forward_and_backward(case, data, args.width)
            for name, (sizes, times) in found.items():
                row = rate(sum(sizes.values()), sum(times))
                yield {
                    'graph': graph,
                    'op': case,
                    'kernel': name,
                    **row,
                    'of a copy': row['GB/s'] / card['GB/s'],
                }


def forward_and_backward(case, data, width):
    """With four heads where there are any, and 16 edge features."""
    has_heads = any(
        dims and dims.endswith('HC') and dims[0] != '3'
        for dims in CASES[case][1]
    )
    sizes = (
        {'H': 4, 'C': width // 4} if has_heads else {'H': width, 'C': width}
    )
    if case == 'edge_softmax':
        sizes['C'] = 4
    edge_index = data.edge_index.to(DEVICE)
    with torch.device(DEVICE):
        op, graph, tensors, options = arguments(
            case, edge_index, data.num_nodes, **sizes, D=16
        )
    out = op(graph, *tensors, *options)
    torch.autograd.grad(out, leaves(tensors), torch.randn_like(out))


PARTS = {
    'epoch': epoch,
    'molecules': lambda args: layers(LAYERS, args.small, args),
    'bandwidth': bandwidth,
    'large': lambda args: layers(FIRST_SIX, args.large, args),
    'large-new': lambda args: layers(NEW_EIGHT, args.large, args),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('part', choices=PARTS)
    parser.add_argument('out', type=Path)
    parser.add_argument('--layers', nargs='+', choices=LAYERS)
    parser.add_argument('--tiny', action='store_true')
    args = parser.parse_args()
    args.root, args.seconds = 'data', 0 if args.tiny else 0.5
    args.width = 8 if args.tiny else 128
    args.small = ['mock2' if args.tiny else 'mock128']
    args.large = ['skewed200'] if args.tiny else ['even4m', 'skewed4m']
    args.peers = PEERS if DEVICE == 'cuda' else PEERS[:1]
    if args.part == 'molecules':  # Compiling all 18 would take too long.
        args.peers = PEERS if args.layers else PEERS[:1]

    if not backends.uses_triton():
        sys.exit(f'Expected Triton 3.6 or newer (got {triton.__version__})')
    backends.BACKENDS[DEVICE] = 'gpu'
    machine = {
        'device': torch.cuda.get_device_name() if DEVICE == 'cuda' else DEVICE,
        'torch': torch.__version__,
        'triton': triton.__version__,
        'tiny': args.tiny,
    }
    print(machine)
    failed = False
    for row in PARTS[args.part](args):
        with (args.out / 'timings.jsonl').open('a') as file:
            print(json.dumps({'part': args.part, **row, **machine}), file=file)
        print(*(describe(*item) for item in row.items()), sep=', ')
        failed |= 'error' in row
    sys.exit(failed)


def describe(key, value):
    return (
        f'{key}: {value:.3g}'
        if isinstance(value, float)
        else f'{key}: {value}'
    )


if __name__ == '__main__':
    main()
