"""Time and peak memory of each fused layer, beside its fastest plain form.

Every call gets a fresh `edge_index`, so sorting and checks are included.
With no options this is a short run for daily use; `--full` is the whole grid.
"""

import argparse
import copy
import itertools
import logging
from pathlib import Path

import torch
from floor import floor_seconds
from graphs import GRAPHS, load
from layers import GROUPS, LAYERS, edge_input
from measure import limit_memory, peak_bytes, seconds
from torch_geometric.nn import FastRGCNConv

from pyg_edgefeat import fuse

EDGES = ['narrow', 'narrow+grad', 'wide', 'wide+grad']
MODES = ['train', 'infer']
PEERS = ['eager', 'compiled']
SETTING = ['graph', 'width', 'edges', 'mode']


def contenders(name, width, edge_dim, graphs, peers):
    num_types = max(int(graph.edge_type.max()) for graph in graphs) + 1
    device = graphs[0].edge_index.device
    plain = LAYERS[name].build(width, edge_dim, num_types).to(device)
    layers = {'fused': fuse(copy.deepcopy(plain))}
    if 'eager' in peers:
        layers['eager'] = plain
        if name == 'rgcn' and graphs[0].num_edges * width**2 < 2**28:
            fast = FastRGCNConv(width, width, num_types)
            layers['FastRGCN'] = fast.to(device)
    if 'compiled' in peers:
        torch.compiler.reset()
        layers['compiled'] = torch.compile(plain, dynamic=len(graphs) > 1)
    return layers


def stepper(layer, calls, train):
    """A function that runs the layer once on each call."""
    upstream = {}

    def step():
        for number, (x, edge_index, edges) in enumerate(calls):
            with torch.set_grad_enabled(train):
                out = layer(x, edge_index.clone(), edges)
            if train:
                outs = out if isinstance(out, tuple) else (out,)
                if number not in upstream:
                    upstream[number] = [torch.randn_like(o) for o in outs]
                leaves = [
                    t
                    for t in (x, edges, *layer.parameters())
                    if t.requires_grad
                ]
                torch.autograd.grad(
                    outs, leaves, upstream[number], allow_unused=True
                )

    layer.train(train)
    return step


@torch.no_grad()
def floor_ms(name, layer, calls, train):
    total = 0
    for call in calls:
        out = layer(*call)
        outs = out if isinstance(out, tuple) else (out,)
        total += floor_seconds(name, call, outs, train)
    return 1e3 * total / len(calls)


def compare(name, graph, width, edges, mode, args, device='cpu'):
    torch.manual_seed(0)
    graphs = [copy.copy(data).to(device) for data in load(graph, args.root)]
    train = mode == 'train'
    edge_dim = width if edges.startswith('wide') else 16
    calls = []
    for data in graphs:
        x = torch.randn(data.num_nodes, width, device=device)
        x.requires_grad_(train)
        given = edge_input(name, data, edge_dim)
        given.requires_grad_(
            train and 'grad' in edges and given.is_floating_point()
        )
        calls.append((x, data.edge_index, given))

    steps, unfit = {}, []
    layers = contenders(name, width, edge_dim, graphs, args.peers)
    for key, layer in layers.items():
        step = stepper(layer, calls, train)
        try:
            step()
            steps[key] = step
        except (RuntimeError, MemoryError, ValueError) as error:
            if not any(word in str(error) for word in ('allocate', 'pairs')):
                raise
            unfit.append(key)
            if 'pairs' in str(error) and key == 'eager':
                # Compiled, the refusal would end the CUDA context.
                unfit += [peer for peer in args.peers if peer != key]
                break

    ms = {
        k: 1e3 * t / len(calls)
        for k, t in seconds(steps, args.seconds).items()
    }
    peers = [key for key in steps if key != 'fused']
    peer = min(peers, key=ms.get, default=None)
    mb = {
        k: peak_bytes(steps[k], device) / 1e6
        for k in ('fused', peer)
        if k in steps
    }
    least = torch.nan
    if 'fused' in steps and device == 'cpu':
        least = floor_ms(name, layers['fused'], calls, train)
    return {
        **dict(zip(SETTING, (graph, width, edges, mode), strict=True)),
        'layer': name,
        **{f'{key} ms': value for key, value in ms.items()},
        'speed-up': ms.get(peer, torch.nan) / ms.get('fused', torch.nan),
        'floor ms': least,
        'ceiling': ms.get(peer, torch.nan) / least,
        'fused MB': mb.get('fused'),
        'peer MB': mb.get(peer),
        'does not fit': ' '.join(unfit),
    }


def report(table):
    for setting, rows in table.groupby(SETTING, sort=False):
        print('\n{}, width {}, {} edge features, {}\n'.format(*setting))
        rows = rows.drop(columns=SETTING).set_index('layer')
        print(rows.dropna(axis=1, how='all').round(2).to_string(na_rep='-'))
        for group, names in GROUPS.items():
            ratios = rows.reindex(names).dropna(subset='speed-up')
            if count := len(ratios):
                columns = ratios[['speed-up', 'ceiling']]
                mean, ceiling = columns.prod(min_count=1) ** (1 / count)
                print(
                    f'Geometric mean, {group} ({count} ran): {mean:.1f}x '
                    f'(ceiling {ceiling:.1f}x)'
                )


def plot(table, path):
    from matplotlib.figure import Figure

    table = table.assign(
        setting=table[SETTING].astype(str).agg(', '.join, axis=1),
        saving=table['peer MB'].astype(float)
        / table['fused MB'].astype(float),
    )
    figure = Figure(figsize=(11, 6), layout='constrained')
    titles = {'speed-up': 'Times as fast', 'saving': 'Times less peak memory'}
    for axes, column in zip(
        figure.subplots(1, 2, sharey=True), titles, strict=True
    ):
        for setting, rows in table.groupby('setting', sort=False):
            axes.plot(rows[column], rows['layer'], 'o', label=setting)
        axes.axvline(1, color='black', linewidth=1)
        axes.set_xscale('log', base=2)
        axes.xaxis.set_major_formatter('{x:g}')
        axes.set_xlabel(f'{titles[column]}, against the fastest peer')
        axes.grid(alpha=0.3)
    axes.invert_yaxis()
    figure.legend(
        *axes.get_legend_handles_labels(), loc='outside upper center', ncols=3
    )
    figure.savefig(path)


def main():
    import pandas as pd

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('--root', default='data', help='where the data sets are')
    add('--layers', nargs='+', choices=LAYERS, default=list(LAYERS))
    add('--graphs', nargs='+', choices=GRAPHS, default=['lipo128'])
    add('--widths', nargs='+', type=int, default=[128])
    add('--edges', nargs='+', choices=EDGES, default=EDGES[:1])
    add('--modes', nargs='+', choices=MODES, default=MODES[:1])
    add('--peers', nargs='*', choices=PEERS, default=PEERS[:1])
    add(
        '--full',
        action='store_true',
        help='every setting; takes days on 2 cores',
    )
    add(
        '--seconds',
        type=float,
        default=0.6,
        help='timing budget per contender',
    )
    add(
        '--out',
        type=Path,
        default='speed.png',
        help='the plot; a CSV goes beside it',
    )
    args = parser.parse_args()
    if args.full:
        args.graphs, args.widths = list(GRAPHS), [32, 64, 128, 300]
        args.edges, args.modes, args.peers = EDGES, MODES, PEERS

    logging.basicConfig(level=logging.INFO, format='%(message)s')
    limit_memory()
    rows = []
    grid = args.graphs, args.widths, args.edges, args.modes, args.layers
    for *setting, name in itertools.product(*grid):
        rows.append(compare(name, *setting, args))
        logging.info('%s %s: %.2fx', setting, name, rows[-1]['speed-up'])
        pd.DataFrame(rows).to_csv(args.out.with_suffix('.csv'), index=False)
    report(pd.DataFrame(rows))
    plot(pd.DataFrame(rows), args.out)


if __name__ == '__main__':
    main()
