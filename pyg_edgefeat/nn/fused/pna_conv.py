from typing import Any

import torch
from torch import Tensor
from torch.nn import Sequential
from torch_geometric import nn as pyg
from torch_geometric.nn import aggr

from pyg_edgefeat import ops
from pyg_edgefeat.nn.aggr import CenteredStdAggregation, CenteredVarAggregation
from pyg_edgefeat.nn.fused.base import Fused, fast_path
from pyg_edgefeat.nn.fused.obstacles import call_obstacle, module_obstacle
from pyg_edgefeat.nn.fused.pyg_base import plus, private, unpack
from pyg_edgefeat.nn.fused.rows import on_gpu
from pyg_edgefeat.ops import Graph
from pyg_edgefeat.ops.derived import loops_of
from pyg_edgefeat.utils import is_static

_MOMENTS = {
    aggr.SumAggregation: 'sum',
    aggr.MeanAggregation: 'mean',
    aggr.MinAggregation: 'min',
    aggr.MaxAggregation: 'max',
    aggr.VarAggregation: 'var',
    aggr.StdAggregation: 'std',
    CenteredVarAggregation: 'var',
    CenteredStdAggregation: 'std',
}
_SCALERS = {
    'identity': lambda d, m: torch.ones_like(d),
    'amplification': lambda d, m: d.log1p() / m.avg_deg_log,
    'attenuation': lambda d, m: m.avg_deg_log / d.clamp(min=1).log1p(),
    'linear': lambda d, m: d / m.avg_deg_lin,
    'inverse_linear': lambda d, m: m.avg_deg_lin / d.clamp(min=1),
}
_FEW_DEGREES = 64  # Nodes per degree, from which degrees get own matrices.


class PNAConv(Fused, pyg.PNAConv):
    """PyG's :class:`~torch_geometric.nn.conv.PNAConv`, fused.

    One pass over the edges gives every aggregate, and the degree scalers act
    on the weights or after them, so that the aggregates are never repeated.
    """

    def obstacle(
        self, x: Any = None, edge_index: Any = None, edge_attr: Any = None
    ) -> str | None:
        if len(self.pre_nns[0]) > 1:
            return "there is no kernel for 'pre_layers' above 1"
        for module in self._aggregators():
            variance = getattr(module, 'var_aggr', module)
            if type(module) not in _MOMENTS or getattr(
                variance, 'semi_grad', False
            ):
                return f'there is no kernel for {module}'
        if any(name not in _SCALERS for name in self.aggr_module.scaler):
            return 'it does not know a scaler'
        if isinstance(x, (tuple, list)):
            return 'the graph is bipartite'
        width = (None,) if edge_attr is None else edge_attr.shape[1:]
        if edge_index is not None and width != (self.edge_dim,):
            return "'edge_attr' does not go with 'edge_dim'"
        networks = [*self.pre_nns, *self.post_nns]
        encoder = None if self.edge_dim is None else self.edge_encoder
        return (
            module_obstacle(
                self.aggr_module, kinds=(aggr.DegreeScalerAggregation,)
            )
            or module_obstacle(*networks, kinds=(Sequential,))
            or module_obstacle(encoder, *[n[0] for n in networks], bias=True)
            or call_obstacle(self, x, edge_index, edge_attr)
        )

    @fast_path
    def forward(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        x, _, graph = unpack(self, private(x), edge_index)
        moments = self._moments(graph, x, edge_attr)
        degree = ops.in_degree(graph)

        outs = []
        inputs = _split(x, self.F_in) * (
            1 if self.divide_input else self.towers
        )
        towers = zip(
            self.post_nns, inputs, _split(moments, self.F_in), strict=True
        )
        for (first, *rest), own, aggregates in towers:
            widths = [self.F_in, first.weight.size(1) - self.F_in]
            w_own, w_scaled = first.weight.split(widths, dim=1)
            out = self._scaled_linear(aggregates.flatten(1), w_scaled, degree)
            out = plus(out, ops.linear(own, w_own, first.bias))
            for module in rest:
                out = module(out)
            outs.append(out)
        return self.lin(_cat(outs, dim=1))

    def _aggregators(self) -> list:
        inner = self.aggr_module.aggr
        return (
            list(inner.aggrs)
            if isinstance(inner, aggr.MultiAggregation)
            else [inner]
        )

    def _moments(
        self, graph: Graph, x: Tensor, edge_attr: Tensor | None
    ) -> Tensor:
        """The aggregates of all towers' messages, side by side."""
        weight = _cat([network[0].weight for network in self.pre_nns])
        bias = _cat([network[0].bias for network in self.pre_nns])
        w_dst, w_src, *others = weight.split(self.F_in, dim=1)
        if self.divide_input:
            w_dst = torch.block_diag(*w_dst.split(self.F_in))
            w_src = torch.block_diag(*w_src.split(self.F_in))
        w_edge = None
        if edge_attr is not None:
            bias = torch.addmv(bias, others[0], self.edge_encoder.bias)
            w_edge = self.edge_encoder.weight.t() @ others[0].t()
        target, source = ops.linear(x, w_dst, bias), ops.linear(x, w_src)
        names = ' '.join([_MOMENTS[type(m)] for m in self._aggregators()])
        return ops.moments(graph, target, source, edge_attr, w_edge, names)

    def _scaled_linear(
        self, x: Tensor, weight: Tensor, degree: Tensor
    ) -> Tensor:
        """`weight` applied to `x` under each scaler, side by side."""
        module = self.aggr_module
        # [out, scaler, in]
        weight = weight.unflatten(1, (len(module.scaler), -1))

        def scales(degree: Tensor) -> Tensor:
            return torch.stack(
                [_SCALERS[s](degree, module) for s in module.scaler], dim=1
            )

        reads = not (torch.compiler.is_compiling() or is_static() or on_gpu(x))
        if reads and len(x) >= _FEW_DEGREES:
            count = int(degree.max()) + 1
            if count * _FEW_DEGREES <= len(x):
                table = scales(torch.arange(count).to(degree))
                mixed = torch.einsum(
                    'ds,osi->dio', table.to(weight.dtype), weight
                )
                loops = loops_of(x)
                return ops.typed_sum(loops, degree.long(), x, mixed, False)

        out = ops.linear(x, weight.transpose(0, 1).flatten(0, 1))
        out = out.unflatten(1, (weight.size(1), -1))
        return (out * scales(degree).to(out.dtype).unsqueeze(2)).sum(dim=1)


# For one tower, these save a copy in each direction.


def _split(tensor: Tensor, width: int) -> tuple[Tensor, ...]:
    return (
        (tensor,) if tensor.size(-1) == width else tensor.split(width, dim=-1)
    )


def _cat(tensors: list[Tensor], dim: int = 0) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim)
