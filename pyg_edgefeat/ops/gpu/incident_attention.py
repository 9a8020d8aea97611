"""Kernels of `ops.incident_attention`, with no line graph.

Graphs of low degree go to `line_graph` instead.

An edge with query `s` attends, at each of its two ends, to the keys `t` of
the edges into that node. `exp(LeakyReLU(s + t))` is `exp(s) exp(t)` where
`t > -s`, and `exp(slope s) exp(slope t)` elsewhere. So with a node's edges
sorted by key, one binary search splits them in two sides, and a running sum
answers for each:

    below[p] = sum over m <= p of exp(slope (t[m] - t[p])) value[m]
    above[p] = sum over m >= p of exp(t[m] - t[-2]) value[m]

No exponent is positive. An edge must skip its own reverse, which is done by
subtraction. That would cancel if the reverse held most of the weight, so a
reverse with the top key is never added: `below` stops short of it, and the top
edge is a group of its own in `above`.

Heads are separate copies of the graph, so a row is one head of one edge. A
last column of ones in the values sums the weights.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_edgefeat.ops.gpu import line_graph
from pyg_edgefeat.ops.gpu.neighbors import gather_sum
from pyg_edgefeat.ops.gpu.scan import running_sum_
from pyg_edgefeat.ops.gpu.topology import (
    SOURCE,
    TARGET,
    Runs,
    index_at,
    longest_run,
    reverse,
)
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.op import common_dtype


def incident_attention(
    graph: Graph, query: Tensor, key: Tensor, value: Tensor, slope: float
) -> tuple[Tensor, ...]:
    if slope < 0:
        raise ValueError(
            f"'negative_slope' must not be negative (got {slope})"
        )
    if line_graph.fits(graph):
        return line_graph.attend(graph, query, key, value, slope)
    below, above = _sides(graph, query, key, float(slope))
    rows = _with_ones(value)
    positive = above.apply(rows)
    total = below.apply(rows).add_(positive).unflatten(0, key.shape)
    norm = total[..., -1:].clone()
    out = (total[..., :-1] / norm).to(common_dtype([query, key, value]))
    return out, out, norm, positive


def incident_attention_backward(
    grad: Tensor, needs: Sequence[bool], *args: Any
) -> tuple:
    *saved, graph, query, key, value, slope = args
    if line_graph.fits(graph):
        return line_graph.attend_backward(grad, graph, value, slope, *saved)
    out, norm, positive = saved
    center = (grad.float() * out).sum(dim=2, keepdim=True)
    grad = (torch.cat([grad, -center], dim=2) / norm).flatten(0, 1)
    # The gradients of a softmax's inputs sum to zero, so those of the
    # positive scores give that of the query.
    d_query = (1 - slope) * (grad * positive).sum(dim=1)
    sides = _sides(graph, query, key, float(slope))
    below, above = (side.adjoint(grad) for side in sides)
    d_value = (below[:, :-1] + above[:, :-1]).view(value.shape)
    d_key = above.add_(below, alpha=slope).mul_(_with_ones(value)).sum(dim=1)
    return d_query.view(key.shape), d_key.view(key.shape), d_value


def _with_ones(value: Tensor) -> Tensor:
    return F.pad(value.flatten(0, 1).float(), (0, 1), value=1.0)


class _Side(NamedTuple):
    """The linear map from values to their weighted sums on one side.

    Values are scaled by `gain` and summed along `order`. Row `r` then takes
    the sums at `rows[r]` by `weights[r]`, less `skipped[r]` of `back[r]`.
    """

    gain: Tensor
    order: Tensor
    scan: tuple  # The remaining arguments of `running_sum_`.
    rows: Tensor
    weights: Tensor
    back: Tensor
    skipped: Tensor
    readers: int  # No sum is taken by more rows.

    def apply(self, value: Tensor) -> Tensor:
        sums = running_sum_(self.gain * value, self.order, *self.scan)
        count, each = self.rows.shape
        ptr = torch.arange(0, (count + 1) * each, each, device=value.device)
        rows = self.rows.flatten()
        runs = Runs(count * each, count, each, other=rows, ptr=ptr)
        out = self._gather(runs, sums)
        return out.addcmul_(self.skipped, value[self.back], value=-1)

    def adjoint(self, grad: Tensor) -> Tensor:
        count, each = self.rows.shape
        rows = self.rows.where(self.weights != 0, count).flatten()
        runs = Runs.of(rows, count, self.readers)
        assert runs.edge is not None
        out = self._gather(runs._replace(other=runs.edge // each), grad)
        running_sum_(out, self.order.flip(0), *self.scan).mul_(self.gain)
        return out.sub_((self.skipped * grad)[self.back])

    def _gather(self, runs: Runs, x: Tensor) -> Tensor:
        weights = self.weights.view(-1, 1)
        return gather_sum(runs, weights, x.unsqueeze(1)).squeeze(1)


def _sides(
    graph: Graph, query: Tensor, key: Tensor, slope: float
) -> tuple[_Side, _Side]:
    """Plan `below` and `above`. A tensor `[rows, 2]` has a column per end."""
    node, back = _per_head(graph, key.shape[1])
    own = torch.arange(len(back), device=back.device).unsqueeze(1)
    s, t = query.float().view(-1, 1), key.float().view(-1)
    group = node[:, TARGET].contiguous()
    packed, order = _pack(group, t).sort(stable=True)

    def row(position: Tensor) -> Tensor:
        return order[position.clamp(0, max(len(order) - 1, 0))]

    def score(rows: Tensor) -> Tensor:
        return s.double() + t[rows]  # Large scores would lose their gaps.

    start = torch.searchsorted(packed, node << 32)
    stop = torch.searchsorted(packed, (node + 1) << 32)
    top, second = row(stop - 1), row(stop - 2)
    is_skipped = (top == back) & (back != own)
    reach = stop - is_skipped.long()
    split = torch.searchsorted(packed, _pack(node, -s), right=True)
    split = split.minimum(reach)
    best = F.leaky_relu(score(row(reach - 1)), slope)
    best = best.where(reach > start, -math.inf).amax(dim=1, keepdim=True)

    def weight(exponent: Tensor, counts: Tensor) -> Tensor:
        return (exponent - best).float().exp().where(counts, 0)

    skip = score(back)
    subtracts = (back != own) & ~is_skipped.any(dim=1, keepdim=True)
    longest = longest_run(graph, TARGET)
    readers = longest + longest_run(graph, SOURCE)

    def side(
        gain: Tensor, order: Tensor, group: Tensor, rate: float,
        rows: Tensor, weights: Tensor, skipped: Tensor,
    ) -> _Side:  # fmt: skip
        # A row attends to all that its own sums hold, so they add no NaN.
        rows, scan = rows.where(weights != 0, own), (group, t, rate, longest)
        return _Side(
            gain, order, scan, rows, weights, back[:, 0], skipped, readers
        )

    last = row(split - 1)
    weights = weight(slope * score(last), split > start)
    skipped = weight(slope * skip, subtracts & (skip <= 0))
    below = side(t.new_ones(1), order, group, slope, last, weights, skipped)

    is_top = top[:, TARGET] == own[:, 0]
    gain = (t - t[second[:, TARGET]]).exp().where(~is_top, 1).unsqueeze(1)
    rows = torch.cat([row(split), top], dim=1)
    counts = torch.cat([split < stop - 1, (split < stop) & ~is_skipped], dim=1)
    weights = weight(score(torch.cat([second, top], dim=1)), counts)
    skipped = weight(skip, subtracts & (skip > 0))
    groups = 2 * group + is_top
    return below, side(
        gain, order.flip(0), groups, 0.0, rows, weights, skipped
    )


def _per_head(graph: Graph, heads: int) -> tuple[Tensor, Tensor]:
    """Each row's two nodes, and its reverse or else itself, as `[rows, 1]`."""
    spare = graph.num_targets
    if (spare + 1) * heads >= 2**31:
        raise ValueError(
            f'Nodes times heads must stay below 2**31 (got {spare} nodes and '
            f'{heads} heads)'
        )
    source, target = (index_at(graph, e).long() for e in (SOURCE, TARGET))
    edge = torch.arange(len(source), device=source.device)
    head = torch.arange(heads, device=source.device).unsqueeze(1)
    # A loop has only one end. A spare node without edges replaces the other.
    node = torch.stack([source.where(source != target, spare), target], dim=1)
    back = reverse(graph).where(reverse(graph) >= 0, edge)
    return (
        (node.unsqueeze(1) * heads + head).flatten(0, 1),
        (back.view(-1, 1, 1) * heads + head).flatten(0, 1),
    )


def _pack(node: Tensor, key: Tensor) -> Tensor:
    """Integers that sort by `node`, then by `key`, with NaN on top."""
    bits = key.view(torch.int32).long()
    bits = bits.where(bits >= 0, -(2**31) - bits)  # The two zeros meet.
    return (node << 32) + 2**31 + bits.masked_fill(key.isnan(), 2**31 - 1)
