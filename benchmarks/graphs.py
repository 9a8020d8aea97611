"""The graphs that the speed benchmarks run on."""

import functools
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import (
    Entities,
    MoleculeNet,
    Planetoid,
    WordNet18RR,
)
from torch_geometric.loader import DataLoader
from torch_geometric.utils import (
    from_scipy_sparse_matrix,
    grid,
    remove_self_loops,
)

from pyg_edgefeat.data import us_airports


def molecules(root, batch_size):
    """Four batches of Lipophilicity, with the four bond types."""
    dataset = MoleculeNet(root / 'MoleculeNet', 'Lipo')
    for start in range(0, 4 * batch_size, batch_size):
        batch = Batch.from_data_list(list(dataset[start : start + batch_size]))
        batch.edge_type = batch.edge_attr[:, 0].clamp(max=4) - 1
        yield batch


def mock_molecules(count):
    """Random graphs of the size and shape of drug-like molecules: branched
    chains of about 25 atoms, with rings of six, and integer features.
    """
    rng = np.random.default_rng(0)
    graphs = []
    for size in rng.gamma(12, 2.1, count).astype(int).clip(min=2):
        atom = np.arange(1, size)
        parent = (atom - rng.choice([1, 1, 1, 2], size - 1)).clip(min=0)
        ring = np.arange(0, size - 5, 8)
        bonds = np.block([[parent, ring], [atom, ring + 5]])
        edge_attr = rng.integers(4, size=(bonds.shape[1], 3))
        graphs.append(
            Data(
                x=torch.from_numpy(rng.integers(6, size=(size, 9))),
                edge_index=torch.from_numpy(np.hstack([bonds, bonds[::-1]])),
                edge_attr=torch.from_numpy(edge_attr).repeat(2, 1),
                y=torch.tensor([[edge_attr[:, 0].mean()]], dtype=torch.float),
            )
        )
    return graphs


def mock_batches(batch_size):
    """Four batches of :func:`mock_molecules`, with four bond types."""
    for batch in DataLoader(mock_molecules(4 * batch_size), batch_size):
        batch.edge_type = batch.edge_attr[:, 0].contiguous()
        yield batch


def airports():
    graph = us_airports()
    graph.edge_type = graph.edge_type[:, 0]  # The carrier.
    return graph


def blogcatalog(root):
    import scipy.io

    network = scipy.io.loadmat(root / 'node2vec/blogcatalog.mat')['network']
    return Data(
        edge_index=from_scipy_sparse_matrix(network)[0],
        num_nodes=network.shape[0],
    )


def mesh(side):
    """A square grid in which a node has eight neighbours."""
    edge_index = remove_self_loops(grid(side, side)[0])[0]
    return Data(edge_index=edge_index, num_nodes=side * side)


def skewed(num_edges, power=2):
    """Twenty edges per node, in random order, with power-law degrees.

    A `power` of 1 makes the degrees even.
    """
    generator = torch.Generator().manual_seed(0)
    num_nodes = num_edges // 20
    rank = torch.rand(2, num_edges, generator=generator).pow(power) * num_nodes
    nodes = torch.randperm(num_nodes, generator=generator)
    return Data(edge_index=nodes[rank.long()], num_nodes=num_nodes)


def star(spokes):
    out = torch.stack(
        [torch.zeros(spokes, dtype=torch.long), torch.arange(spokes) + 1]
    )
    return Data(
        edge_index=torch.cat([out, out.flip(0)], dim=1), num_nodes=spokes + 1
    )


GRAPHS = {
    'molecule': lambda root: molecules(root, 1),
    'lipo32': lambda root: molecules(root, 32),
    'lipo128': lambda root: molecules(root, 128),
    'mock2': lambda root: mock_batches(2),
    'mock128': lambda root: mock_batches(128),
    'cora': lambda root: Planetoid(root / 'Planetoid', 'Cora'),
    'airports': lambda root: [airports()],
    'aifb': lambda root: Entities(root / 'Entities', 'AIFB'),
    'wn18rr': lambda root: WordNet18RR(root / 'WordNet18RR'),
    'blogcatalog': lambda root: [blogcatalog(root)],
    'mesh': lambda root: [mesh(225)],
    'star': lambda root: [star(200_000)],
    'skewed200': lambda root: [skewed(200)],
    'skewed400k': lambda root: [skewed(400_000)],
    'skewed700k': lambda root: [skewed(700_000)],
    'skewed4m': lambda root: [skewed(4_000_000)],
    'even4m': lambda root: [skewed(4_000_000, power=1)],
}


@functools.cache
def load(name, root):
    """A list of graphs. Those without edge types get one of 16 at random."""
    generator = torch.Generator().manual_seed(0)
    graphs = []
    for graph in GRAPHS[name](Path(root)):
        types = graph.get('edge_type')
        if types is None:
            types = torch.randint(16, (graph.num_edges,), generator=generator)
        graphs.append(
            Data(
                edge_index=graph.edge_index,
                edge_type=types,
                num_nodes=graph.num_nodes,
            )
        )
    return graphs
