"""Register ops with `torch.library`: the route that `torch.compile` takes."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pyg_edgefeat.ops.graph import Graph

if TYPE_CHECKING:
    from pyg_edgefeat.ops.op import Op


def spread(grads: Sequence[Tensor], needs: Sequence[bool]) -> list:
    """Put the needed gradients in their places, with `None` between."""
    remaining = iter(grads)
    return [next(remaining) if need else None for need in needs]


def register(op: 'Op') -> Callable[..., Tensor]:
    """Return the op as a function of a graph's four fields and the rest."""
    parameters = list(inspect.signature(op.definition).parameters.values())
    tensors, options = op.split(parameters[1:])
    schema = ', '.join(
        ['Tensor sources, Tensor targets, SymInt S, SymInt T']
        + [f'Tensor? {tensor.name}' for tensor in tensors]
        + [f'{option.annotation.__name__} {option.name}' for option in options]
    )

    def parse(args: Sequence) -> tuple[Graph, Sequence, Sequence]:
        return Graph(*args[:4]), *op.split(args[4:])

    @torch.library.custom_op(
        f'pyg_edgefeat::{op.name}',
        mutates_args=(),
        schema=f'({schema}) -> Tensor',
    )
    def forward(*args: Any) -> Tensor:
        return op.forward(*parse(args))[0]

    @torch.library.custom_op(
        f'pyg_edgefeat::{op.name}_backward',
        mutates_args=(),
        schema=f'(Tensor grad, bool[] needs, {schema}) -> Tensor[]',
    )
    def backward(grad: Tensor, needs: list[bool], *args: Any) -> list[Tensor]:
        call = parse(args)
        saved = op.forward(*call)[1:] if op.saves else ()
        grads = op.backward(grad, needs, saved, *call)
        return [
            g.to(t.dtype, copy=g.data_ptr() == grad.data_ptr()).contiguous()
            for g, t in zip(grads, call[1], strict=True)
            if g is not None
        ]

    @forward.register_fake
    def _(*args: Any) -> Tensor:
        graph, tensors, options = parse(args)
        sizes = op.sizes(graph, tensors)
        if callable(op.out):
            shape = op.out(sizes, *options)
        else:
            shape = tuple(sizes[dim] for dim in str(op.out).split())
        return graph.source.new_empty(shape, dtype=op.result_dtype(tensors))

    @backward.register_fake
    def _(grad: Tensor, needs: list[bool], *args: Any) -> list[Tensor]:
        pairs = zip(parse(args)[1], needs, strict=True)
        return [t.new_empty(t.shape) for t, need in pairs if need]

    def save(ctx: Any, inputs: tuple, output: Tensor) -> None:
        graph, tensors, ctx.options = parse(inputs)
        ctx.counts = graph.num_sources, graph.num_targets
        ctx.save_for_backward(graph.source, graph.target, *tensors)

    def differentiate(ctx: Any, grad: Tensor) -> tuple:
        source, target, *tensors = ctx.saved_tensors
        needs = list(ctx.needs_input_grad[4 : 4 + len(tensors)])
        args = source, target, *ctx.counts, *tensors, *ctx.options
        grads = spread(backward(grad, needs, *args), needs)
        return *[None] * 4, *grads, *[None] * len(ctx.options)

    forward.register_autograd(differentiate, setup_context=save)
    return getattr(torch.ops.pyg_edgefeat, op.name).default
