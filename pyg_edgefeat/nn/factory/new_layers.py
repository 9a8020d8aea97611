"""The factory's forms of the layers that PyG lacks."""

from functools import partial
from typing import Any

from torch.nn import Sequential, Softplus
from torch_geometric.nn import Linear

from pyg_edgefeat.nn import fused
from pyg_edgefeat.nn.factory.adapted_conv import Parts
from pyg_edgefeat.nn.factory.bipartite import Channels
from pyg_edgefeat.nn.factory.registry import options_of, register_conv
from pyg_edgefeat.nn.factory.sizes import split_heads
from pyg_edgefeat.utils import check_count


def egnn(
    layer: type,
    in_channels: int,
    out_channels: int,
    edge_dim: int,
    num_channels: int = 4,
    concat: bool = True,
    directed: bool = False,
    **kwargs: Any,
) -> Parts:
    check_count('num_channels', num_channels)
    heads = 3 * num_channels if directed else num_channels
    width, total = split_heads(out_channels, heads, concat)
    conv = layer(in_channels, width, num_channels, concat, directed, **kwargs)
    gate = Sequential(Linear(edge_dim, num_channels), Softplus())
    conv.check_sign = False
    return Parts(conv, out_channels=total, gate=gate)


def graphnet(in_channels: Channels, out_channels: int, **kwargs: Any) -> Parts:
    # The factory's call has no place for a global state.
    return Parts(fused.GraphNetConv(in_channels, out_channels, **kwargs))


register = partial(register_conv, updates_edges=True)

register(
    'nenn',
    fused.NENNConv,
    keywords=('aggr', 'act', 'negative_slope'),
    paper='Yang and Li, 2020',
)
register(
    'egnn_a',
    partial(egnn, fused.EGNNAConv),
    keywords=('add_self_loops', 'negative_slope'),
    paper='Gong and Cheng, 2019',
)
register(
    'egnn_c',
    partial(egnn, fused.EGNNCConv),
    updates_edges=False,
    keywords=('add_self_loops',),
    paper='Gong and Cheng, 2019',
)
register('censnet', fused.CensNetConv, paper='Jiang et al., 2019')
register('egat', fused.EGATConv, bipartite=True, paper='Kamiński et al., 2021')
register(
    'gatedgcn',
    fused.GatedGCNConv,
    bipartite=True,
    paper='Bresson and Laurent, 2017',
)
register('dmpnn', fused.DMPNNConv, paper='Yang et al., 2019')
register(
    'graphnet',
    graphnet,
    bipartite=True,
    keywords=set(options_of(fused.GraphNetConv)) - {'global_channels'},
    paper='Battaglia et al., 2018',
)
