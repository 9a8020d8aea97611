"""What each layer would ask of a GPU, counted on a CPU. It runs no kernel.

Launches and waits are those of forward plus backward on 128 molecules. Host
time is on 2 molecules at width 8, where arithmetic takes almost none, with
Triton's dispatch but no driver. Memory is the peak on 700,000 edges.
"""

import argparse
import sys
from itertools import accumulate
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / 'tests'))

import pandas as pd
import pytest
import torch
from graphs import load
from layers import LAYERS, edge_input
from measure import limit_memory, seconds
from speed import PEERS, contenders, stepper
from tapes import Tally, compile_only, imitate_gpu


def steps(name, graph, width, peers=('eager',)):
    data = load(graph, '')[0]
    x = torch.randn(data.num_nodes, width, requires_grad=True)
    call = x, data.edge_index, edge_input(name, data, min(width, 16))
    layers = contenders(name, width, min(width, 16), [data], peers)
    layers.pop('FastRGCN', None)
    return {key: stepper(layer, [call], True) for key, layer in layers.items()}


def launches(name, patch):
    tallies = []
    imitate_gpu(patch, tallies)
    for key, step in steps(name, 'mock128', 128).items():
        step()
        tallies.append(Tally())
        with tallies[-1]:
            step()
        tally = tallies.pop()
        yield f'{key} launches', tally.launches
        yield f'{key} waits', len(tally.waits)


def host(name, patch):
    compile_only(patch, lambda kernel: None)
    found = steps(name, 'mock2', 8)
    for step in found.values():
        step()
    for key, took in seconds(found, 0.5).items():
        yield f'{key} ms', 1e3 * took


def memory(name, patch):
    imitate_gpu(patch)
    found = steps(name, 'skewed700k', 128, PEERS)
    if name in ('nnconv', 'nenn'):  # Their peers do not fit.
        found = {'fused': found['fused']}
    for key, step in found.items():
        step()
        yield f'{key} MB', allocated(step) / 1e6


def allocated(step):
    """The peak of PyTorch's allocations, as a GPU's allocator reports it."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    events = sorted(
        profile.kineto_results.events(), key=lambda e: e.start_ns()
    )
    return max(
        accumulate(e.nbytes() for e in events if e.name() == '[memory]')
    )


def main():
    parts = {part.__name__: part for part in (launches, host, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('--layers', nargs='+', choices=LAYERS, default=list(LAYERS))
    add('--parts', nargs='+', choices=parts, default=list(parts))
    args = parser.parse_args()

    limit_memory()
    torch.set_num_threads(1)
    rows = {name: {} for name in args.layers}
    for part in args.parts:
        for name, row in rows.items():
            with pytest.MonkeyPatch.context() as patch:
                row.update(parts[part](name, patch))
    print(pd.DataFrame(rows).T.round(1).to_string(na_rep='-'))


if __name__ == '__main__':
    main()
