from collections.abc import Callable
from itertools import pairwise
from typing import Any, Optional, Union

import torch
from torch import Tensor
from torch.nn import Identity, LayerNorm, ModuleDict, Sequential
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.inits import reset
from torch_geometric.nn.resolver import activation_resolver
from torch_geometric.typing import Adj, OptTensor, PairTensor
from torch_geometric.utils import scatter

from pyg_edgefeat.utils import (
    add_residual,
    bipartite_input,
    channel_pair,
    check_batch,
    check_choice,
    check_features,
    check_layer_sizes,
    flow_size,
    refuse_pair,
)


class SplitMLP(torch.nn.Module):
    r"""An MLP over concatenated inputs that never concatenates them: the sum
    of one linear map in :obj:`lins` per input is the first layer, and
    :obj:`tail` is the rest. Inputs of size :obj:`None` are left out.
    """

    def __init__(
        self,
        inputs: dict[str, Optional[int]],
        channels: list[int],
        act: torch.nn.Module,
        layer_norm: bool,
    ) -> None:
        super().__init__()
        self.lins = ModuleDict()
        for name, size in inputs.items():
            if size is not None:  # One bias serves the whole sum.
                self.lins[name] = Linear(size, channels[0], bias=not self.lins)

        self.tail = Sequential()
        for size, next_size in pairwise(channels):
            self.tail.extend([act, Linear(size, next_size)])
        if layer_norm:
            self.tail.append(LayerNorm(channels[-1]))


class GraphNetConv(MessagePassing):
    r"""The Graph Network block from the `"Relational Inductive Biases, Deep
    Learning, and Graph Networks" <https://arxiv.org/abs/1806.01261>`_ paper.

    .. math::
        \mathbf{e}^{\prime}_{j,i} &= f_e (\mathbf{e}_{j,i}, \mathbf{x}_j,
        \mathbf{x}_i, \mathbf{u})

        \mathbf{x}^{\prime}_i &= f_v \Big( \sum_{j \in \mathcal{N}(i)}
        \mathbf{e}^{\prime}_{j,i}, \mathbf{x}_i, \mathbf{u} \Big)

        \mathbf{u}^{\prime} &= f_u \Big( \sum_{(j,i)}
        \mathbf{e}^{\prime}_{j,i}, \sum_i \mathbf{x}^{\prime}_i,
        \mathbf{u} \Big)

    The paper allows any networks. Here each :math:`f` is an MLP over its
    concatenated arguments. The global state :math:`\mathbf{u}`, one row per
    graph, is optional and needs a graph that is not bipartite.

    The block of `"Learning Mesh-Based Simulation with Graph Networks"
    <https://arxiv.org/abs/2010.03409>`_ (MeshGraphNet) is
    :obj:`GraphNetConv(128, 128, 128, num_layers=3, layer_norm=True,
    residual=True)`.

    Args:
        in_channels (int or tuple): Size of each input sample, or :obj:`-1` to
            derive the size from the first input(s) to the forward method.
            A tuple corresponds to the sizes of source and target
            dimensionalities.
        out_channels (int): Size of each output sample.
        edge_dim (int): Edge feature dimensionality, or :obj:`-1` to derive it.
        edge_out_channels (int, optional): Size of each output edge.
            (default: :obj:`out_channels`)
        global_channels (int, optional): Size of the global state, before and
            after, or :obj:`None` for no global state. (default: :obj:`None`)
        hidden_channels (int, optional): Size of the MLPs' hidden layers.
            (default: the larger of the two output sizes)
        num_layers (int, optional): Number of linear layers in each MLP.
            (default: :obj:`2`)
        act (str or Callable, optional): The non-linearity between them.
            (default: :obj:`"relu"`)
        layer_norm (bool, optional): If set to :obj:`True`, each MLP ends in a
            layer normalization. (default: :obj:`False`)
        residual (bool, optional): If set to :obj:`True`, finally adds each
            input to its output, if their sizes agree. The sums above do not
            include these residuals. (default: :obj:`False`)
        aggr (str, optional): The reduction in place of each sum
            (:obj:`"sum"`, :obj:`"mean"`, :obj:`"min"` or :obj:`"max"`).
            (default: :obj:`"sum"`)
        **kwargs (optional): Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** node features :math:`(|\mathcal{V}|, F_{in})` or
          :math:`((|\mathcal{V_s}|, F_{s}), (|\mathcal{V_t}|, F_{t}))`
          if bipartite,
          edge indices :math:`(2, |\mathcal{E}|)`,
          edge features :math:`(|\mathcal{E}|, D)`,
          global state :math:`(|\mathcal{G}|, U)` *(optional)*,
          batch vector :math:`(|\mathcal{V}|)` *(optional)*
        - **output:** node features :math:`(|\mathcal{V}|, F_{out})` or
          :math:`(|\mathcal{V_t}|, F_{out})` if bipartite,
          edge features :math:`(|\mathcal{E}|, D_{out})`,
          global state :math:`(|\mathcal{G}|, U)` if there is one
    """

    def __init__(
        self,
        in_channels: Union[int, tuple[int, int]],
        out_channels: int,
        edge_dim: int,
        edge_out_channels: Optional[int] = None,
        global_channels: Optional[int] = None,
        hidden_channels: Optional[int] = None,
        num_layers: int = 2,
        act: Union[str, Callable, None] = 'relu',
        layer_norm: bool = False,
        residual: bool = False,
        aggr: str = 'sum',
        **kwargs: Any,
    ) -> None:
        check_choice(aggr, 'aggr', ['sum', 'add', 'mean', 'min', 'max'])
        super().__init__(aggr=aggr, **kwargs)
        if edge_out_channels is None:
            edge_out_channels = out_channels
        if hidden_channels is None:
            hidden_channels = max(out_channels, edge_out_channels)
        check_layer_sizes(
            in_channels,
            edge_dim,
            out_channels=out_channels,
            edge_out_channels=edge_out_channels,
            global_channels=1 if global_channels is None else global_channels,
            hidden_channels=hidden_channels,
            num_layers=num_layers,
        )

        self.in_channels = in_channels
        self.out_channels = out_channels
        self.edge_dim = edge_dim
        self.edge_out_channels = edge_out_channels
        self.global_channels = global_channels
        self.residual = residual

        hidden = [hidden_channels] * (num_layers - 1)
        activation = activation_resolver(act or Identity())

        def mlp(size: int, **inputs: Optional[int]) -> SplitMLP:
            inputs['u'] = global_channels
            return SplitMLP(inputs, [*hidden, size], activation, layer_norm)

        src, dst = channel_pair(in_channels)
        edge = edge_out_channels
        self.edge_mlp = mlp(edge, edge=edge_dim, src=src, dst=dst)
        self.node_mlp = mlp(out_channels, edge=edge, node=dst)
        if global_channels is not None:
            self.global_mlp = mlp(
                global_channels, edge=edge, node=out_channels
            )

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters of the module."""
        super().reset_parameters()
        for module in self.children():
            reset(module)

    def forward(
        self,
        x: Union[Tensor, PairTensor],
        edge_index: Adj,
        edge_attr: OptTensor = None,
        u: OptTensor = None,
        batch: OptTensor = None,
    ) -> tuple[Tensor, ...]:
        r"""Runs the forward pass of the module.

        Args:
            x (torch.Tensor or (torch.Tensor, torch.Tensor)): The node
                features.
            edge_index (torch.Tensor or SparseTensor): The edge indices.
            edge_attr (torch.Tensor): The edge features. They may be left out
                only if a sparse :obj:`edge_index` holds them as its values.
            u (torch.Tensor, optional): The global state, if the layer has
                :obj:`global_channels`. (default: :obj:`None`)
            batch (torch.Tensor, optional): The row of :obj:`u` for each node,
                if there are several. (default: :obj:`None`)
        """
        (x_src, x_dst), edge_index, edge_attr = bipartite_input(
            self, x, edge_index, edge_attr
        )
        f_e, f_v = self.edge_mlp, self.node_mlp
        src, dst = f_e.lins['src'](x_src), f_e.lins['dst'](x_dst)
        root = f_v.lins['node'](x_dst)

        inputs = [x_dst, edge_attr]
        if self.global_channels is not None:
            refuse_pair(self, x, 'x')
            u = check_features(
                u, 'u', None, self.global_channels, x_dst.dtype, 'graph'
            )
            batch = check_batch(batch, x_dst, u.size(0))
            inputs.append(u)
            # An edge is in the graph of its target, which carries `u` to it.
            dst = dst + f_e.lins['u'](u).index_select(0, batch)
            root = root + f_v.lins['u'](u).index_select(0, batch)
        elif u is not None:
            raise ValueError(
                "Expected no 'u', since the layer was built without "
                "'global_channels' (got a global state)"
            )

        e = self.update_edges(src, dst, edge_attr, edge_index)
        m = self.reduce_edges(e, edge_index, x_src.size(0), x_dst.size(0))
        outputs = [f_v.tail(f_v.lins['edge'](m) + root), e]
        if u is not None and batch is not None:
            outputs.append(
                self.update_global(outputs[0], edge_index, e, u, batch)
            )

        if self.residual:
            return tuple(map(add_residual, outputs, inputs))
        return tuple(outputs)

    def update_edges(
        self, src: Tensor, dst: Tensor, edge_attr: Tensor, edge_index: Tensor
    ) -> Tensor:
        r"""Returns the new edges, from projections of their two ends."""
        edge = self.edge_mlp.lins['edge'](edge_attr)
        # edge_updater_type: (src: Tensor, dst: Tensor, edge: Tensor)
        e = self.edge_updater(edge_index, src=src, dst=dst, edge=edge)
        return self.edge_mlp.tail(e)

    def reduce_edges(
        self, e: Tensor, edge_index: Tensor, num_src: int, num_dst: int
    ) -> Tensor:
        r"""Reduces the edges into each target by :obj:`aggr`."""
        # propagate_type: (e: Tensor)
        return self.propagate(
            edge_index, e=e, size=flow_size(num_src, num_dst, self.flow)
        )

    def update_global(
        self,
        x: Tensor,
        edge_index: Tensor,
        e: Tensor,
        u: Tensor,
        batch: Tensor,
    ) -> Tensor:
        r"""Returns the new global state from the new nodes and edges."""
        if self.explain:
            e = self.explain_message(e, x.size(0))
        edges = scatter(e, batch[edge_index[0]], 0, u.size(0), self.aggr)
        nodes = scatter(x, batch, 0, u.size(0), self.aggr)
        lins = self.global_mlp.lins
        out = lins['edge'](edges) + lins['node'](nodes) + lins['u'](u)
        return self.global_mlp.tail(out)

    def edge_update(
        self, src_j: Tensor, dst_i: Tensor, edge: Tensor
    ) -> Tensor:
        return src_j + dst_i + edge

    def message(self, e: Tensor) -> Tensor:
        return e

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.in_channels}, {self.out_channels}, '
            f'edge_dim={self.edge_dim})'
        )
