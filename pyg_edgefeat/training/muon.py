"""The optimiser of :func:`fit`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from pyg_edgefeat.ops.backends import backend_of
from pyg_edgefeat.ops.op import kernels

MOMENTUM = 0.95
GAIN = 2.0  # Muon's learning rate, in units of AdamW's.
_STEPS, _POLYNOMIAL, _EPS = 5, (3.4445, -4.775, 2.0315), 1e-7
_MAX_KERNEL_SIZE = 128 * 128  # Larger matrices are worth several threads each.
_MAX_PADDED = 2**20  # On more numbers, padding may cost more than launches.


class Muon(torch.optim.Optimizer):
    r"""Muon (Jordan et al., 2024) for hidden matrices, AdamW for the rest.

    Muon steps along a matrix's momentum with all singular values set to
    about one. PyTorch's own takes one matrix at a time in bfloat16, which most
    CPUs emulate; this takes all of one shape together in float32.

    Args:
        matrices: The parameters for Muon.
        others: The parameters for AdamW.
        lr: The learning rate.
        weight_decay: The decoupled weight decay.
    """

    def __init__(
        self,
        matrices: Sequence[Tensor],
        others: Sequence[Tensor],
        lr: float,
        weight_decay: float,
    ) -> None:
        for name, value in (('lr', lr), ('weight_decay', weight_decay)):
            if not value >= 0:
                raise ValueError(
                    f"Expected '{name}' to be at least 0 (got {value})"
                )
        super().__init__(
            [{'params': others}, {'params': matrices}],
            # 'fused' makes a checkpoint's step counts load onto the device.
            {'lr': lr, 'weight_decay': weight_decay, 'fused': True},
        )

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        others, matrices = self.param_groups
        self._adamw(others)
        by_shape = defaultdict(list)
        for weight in matrices['params']:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        if groups := list(by_shape.values()):
            self._muon(groups, matrices['lr'], matrices['weight_decay'])

    def _muon(self, groups: list[list[Tensor]], lr: Any, decay: float) -> None:
        weights = [weight for group in groups for weight in group]
        grads: list[Any] = [weight.grad for weight in weights]
        momenta = self._buffers(weights, 'momentum')
        torch._foreach_lerp_(momenta, grads, 1 - MOMENTUM)
        nesterov = iter(torch._foreach_lerp(grads, momenta, MOMENTUM))
        stacks = [torch.stack([next(nesterov) for _ in g]) for g in groups]
        steps = _orthogonalize_all(stacks)
        for stack, step in zip(stacks, steps, strict=True):
            _, rows, columns = stack.shape
            size = GAIN * max(rows / columns, 1) ** 0.5
            # Only in the weights' layout do all updates take one launch.
            torch.mul(step, lr * size, out=stack)
        torch._foreach_mul_(weights, 1 - lr * decay)
        torch._foreach_sub_(weights, [m for s in stacks for m in s.unbind()])

    def _adamw(self, group: dict[str, Any]) -> None:
        params = [p for p in group['params'] if p.grad is not None]
        for p in params:
            if not self.state[p]:
                self.state[p]['step'] = p.new_zeros((), dtype=torch.float32)
        adamw(
            params,
            [p.grad for p in params],
            self._buffers(params, 'exp_avg'),
            self._buffers(params, 'exp_avg_sq'),
            [],
            [self.state[p]['step'] for p in params],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=group['lr'],
            weight_decay=group['weight_decay'],
            eps=1e-8,
            maximize=False,
        )

    def _buffers(self, params: list[Tensor], key: str) -> list[Tensor]:
        for p in params:
            if key not in self.state[p]:
                self.state[p][key] = torch.zeros_like(p)
        return [self.state[p][key] for p in params]


def _orthogonalize_all(stacks: list[Tensor]) -> list[Tensor]:
    """A GPU takes small ones in one batch, padded with zeros that stay so."""
    counts = [len(stack) for stack in stacks]
    short, long = zip(*(sorted(s.shape[1:]) for s in stacks), strict=True)
    shape = sum(counts), max(long), max(short)
    if backend_of(stacks[0]) != 'gpu' or math.prod(shape) > _MAX_PADDED:
        return [orthogonalize(stack) for stack in stacks]

    def parts(batch: Tensor) -> Iterator[Tensor]:
        for part, stack in zip(batch.split(counts), stacks, strict=True):
            _, rows, columns = stack.shape
            yield (part.mT if rows < columns else part)[:, :rows, :columns]

    padded = stacks[0].new_zeros(shape)
    for part, stack in zip(parts(padded), stacks, strict=True):
        part.copy_(stack)
    return list(parts(orthogonalize(padded)))


def orthogonalize(matrices: Tensor) -> Tensor:
    r"""Moves the singular values of each of :obj:`[B, M, N]` matrices close
    to one, by five Newton-Schulz steps.
    """
    if matrices.size(1) < matrices.size(2):
        return orthogonalize(matrices.mT).mT
    x = matrices.to(torch.promote_types(matrices.dtype, torch.float32))
    small = math.prod(x.shape[1:]) <= _MAX_KERNEL_SIZE
    if small and x.dtype == torch.float32 and backend_of(x) == 'cpu':
        iterate = kernels('cpu', 'polar').newton_schulz
        return iterate(x, _STEPS, _POLYNOMIAL, _EPS).to(matrices.dtype)

    a, b, c = _POLYNOMIAL
    x = x / (x.norm(dim=(1, 2), keepdim=True) + _EPS)
    with torch.autocast(x.device.type, enabled=False):
        for _ in range(_STEPS):
            gram = x.mT @ x
            x = x.baddbmm(x, gram.baddbmm(gram, gram, beta=b, alpha=c), beta=a)
    return x.to(matrices.dtype)
