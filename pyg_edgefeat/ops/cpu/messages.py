"""Kernels of `ops.messages`: what each op does at one edge of a `Sweep`."""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from pyg_edgefeat.ops.cpu.functions import (
    add,
    leaky_relu,
    rectified,
    relu,
    sigmoid,
    softplus,
    through_rectified,
    through_relu,
)
from pyg_edgefeat.ops.cpu.kernel import Kernel, even_share, inline, num_parts
from pyg_edgefeat.ops.cpu.memory import column_sums, empty, zeros
from pyg_edgefeat.ops.cpu.moments import moments, moments_backward  # noqa: F401
from pyg_edgefeat.ops.cpu.simd import LANES, full, load, store, total, where
from pyg_edgefeat.ops.cpu.sweep import Sweep, Terms, added, spread
from pyg_edgefeat.ops.graph import Graph

# `a`, `b` and `e` are the rows of the target, the source and the edge term,
# and `da`, `db` and `de` their gradients.


@inline
def _relu(a, b, e, out, rank, param, scalar):
    for c in range(0, b.shape[1], LANES):
        add(relu(load(b, 0, c) + load(e, 0, c)), out, 0, c)


@inline
def _relu_backward(a, b, e, grad, da, db, de, param, d_param, scalar):
    for c in range(0, b.shape[1], LANES):
        dz = through_relu(load(b, 0, c) + load(e, 0, c), load(grad, 0, c))
        add(dz, db, 0, c)
        store(dz, de, 0, c)


_RELU = Sweep(_relu, _relu_backward)


def relu_sum(graph: Graph, source: ndarray, *edge: ndarray) -> ndarray:
    return _RELU.forward(graph, Terms(None, source, *edge), source.shape[1:])


def relu_sum_backward(
    grad: ndarray, needs: Sequence[bool], graph: Graph, *terms: ndarray
) -> tuple:
    return _RELU.backward(grad, needs[1:], graph, Terms(None, *terms))[1:4]


@inline
def _gated_softplus(a, b, e, out, rank, param, scalar):
    for c in range(0, b.shape[1], LANES):
        gate, core = added(a, b, e, 0, c), added(a, b, e, 1, c)
        add(sigmoid(gate) * softplus(core), out, 0, c)


@inline
def _gated_softplus_backward(
    a, b, e, grad, da, db, de, param, d_param, scalar
):
    for c in range(0, b.shape[1], LANES):
        gate, core = sigmoid(added(a, b, e, 0, c)), added(a, b, e, 1, c)
        gated = load(grad, 0, c) * gate
        spread(gated * (1.0 - gate) * softplus(core), da, db, de, 0, c)
        spread(gated * sigmoid(core), da, db, de, 1, c)


_GATED_SOFTPLUS = Sweep(_gated_softplus, _gated_softplus_backward)


def gated_softplus_sum(graph: Graph, *terms: ndarray) -> ndarray:
    return _GATED_SOFTPLUS.forward(graph, Terms(*terms), terms[0].shape[2:])


def gated_softplus_sum_backward(
    grad: ndarray, needs: Sequence[bool], graph: Graph, *terms: ndarray
) -> tuple:
    return _GATED_SOFTPLUS.backward(grad, needs[2:], graph, Terms(*terms))[:4]


@inline
def _modulated(a, b, e, out, rank, param, scalar):
    for c in range(0, b.shape[1], LANES):
        add(relu(load(a, 0, c) + load(a, 1, c) * load(b, 0, c)), out, 0, c)


@inline
def _modulated_backward(a, b, e, grad, da, db, de, param, d_param, scalar):
    for c in range(0, b.shape[1], LANES):
        scale, x = load(a, 1, c), load(b, 0, c)
        dz = through_relu(load(a, 0, c) + scale * x, load(grad, 0, c))
        add(dz, da, 0, c)
        add(dz * x, da, 1, c)
        add(dz * scale, db, 0, c)


_MODULATED = Sweep(_modulated, _modulated_backward)


def modulated_sum(graph: Graph, target: ndarray, source: ndarray) -> ndarray:
    return _MODULATED.forward(graph, Terms(target, source), source.shape[1:])


def modulated_sum_backward(
    grad: ndarray, needs: Sequence[bool], graph: Graph, *terms: ndarray
) -> tuple:
    return _MODULATED.backward(grad, (False, False), graph, Terms(*terms))[:2]


@inline
def _gated(a, b, e, out, rank, param, scalar):
    for c in range(0, b.shape[1], LANES):
        gate = sigmoid(load(e, 0, c))
        add(gate * load(b, 0, c), out, 0, c)
        add(gate, out, 1, c)


@inline
def _gated_backward(a, b, e, grad, da, db, de, param, d_param, scalar):
    for c in range(0, b.shape[1], LANES):
        gate = sigmoid(load(e, 0, c))
        d_gate = load(grad, 0, c) * load(b, 0, c) + load(grad, 1, c)
        add(load(grad, 0, c) * gate, db, 0, c)
        store(d_gate * gate * (1.0 - gate), de, 0, c)


_GATED = Sweep(_gated, _gated_backward)


def gated_sum(graph: Graph, source: ndarray, edge: ndarray) -> ndarray:
    terms = Terms(None, source, edge)
    return _GATED.forward(graph, terms, (2, source.shape[1]))


def gated_sum_backward(
    grad: ndarray, needs: Sequence[bool], graph: Graph, *terms: ndarray
) -> tuple:
    needs = needs[1], False
    return _GATED.backward(grad, needs, graph, Terms(None, *terms))[1:3]


def gated_mean(
    graph: Graph, source: ndarray, edge: ndarray, eps: float
) -> tuple:
    sums = gated_sum(graph, source, edge)
    out = empty(len(sums), source.shape[1])
    _divide(num_parts(sums.size), sums, float(eps), out)
    return out, sums


def gated_mean_backward(
    grad: ndarray,
    needs: Sequence[bool],
    sums: ndarray,
    graph: Graph,
    *args: Any,
) -> tuple:
    d_sums = empty(*sums.shape)
    _divide_backward(num_parts(sums.size), sums, float(args[2]), grad, d_sums)
    return gated_sum_backward(d_sums, needs, graph, *args[:2])


@Kernel
def _divide(part, parts, sums, eps, out):
    start, stop = even_share(part, parts, len(out))
    for i in range(start, stop):
        for c in range(0, out.shape[1], LANES):
            store(load(sums, i, 0, c) / (load(sums, i, 1, c) + eps), out, i, c)


@Kernel
def _divide_backward(part, parts, sums, eps, grad, d_sums):
    start, stop = even_share(part, parts, len(grad))
    for i in range(start, stop):
        for c in range(0, grad.shape[1], LANES):
            scale = 1.0 / (load(sums, i, 1, c) + eps)
            g = load(grad, i, c) * scale
            store(g, d_sums, i, 0, c)
            store(0.0 - g * (load(sums, i, 0, c) * scale), d_sums, i, 1, c)


@inline
def _biased(a, b, e, bias, c):
    z = load(b, 0, c) + load(e, 0, c) + load(bias, 0, c)
    return z + load(a, 0, c) if a.size else z


@inline
def _rectified(a, b, e, out, rank, bias, slope):
    for c in range(0, b.shape[1], LANES):
        store(rectified(_biased(a, b, e, bias, c), slope), out, 0, c)


@inline
def _rectified_backward(a, b, e, grad, da, db, de, bias, d_bias, slope):
    for c in range(0, b.shape[1], LANES):
        z = _biased(a, b, e, bias, c)
        dz = through_rectified(z, load(grad, 0, c), slope)
        if a.size:
            add(dz, da, 0, c)
        add(dz, db, 0, c)
        store(dz, de, 0, c)


_RECTIFIED = Sweep(_rectified, _rectified_backward, per_edge=True)


def rectified_add(graph: Graph, *args: Any) -> ndarray:
    terms = _with_bias(*args[:-1])
    return _RECTIFIED.forward(graph, terms, terms.source.shape[1:], args[-1])


def rectified_add_backward(
    grad: ndarray, needs: Sequence[bool], graph: Graph, *args: Any
) -> tuple:
    terms = _with_bias(*args[:-1])
    grads = _RECTIFIED.backward(grad, needs[2:], graph, terms, args[-1])
    return *grads[:4], needs[4] and column_sums(grads.source)


def _with_bias(*terms: Any) -> Terms:
    bias = zeros(terms[1].shape[1]) if terms[4] is None else terms[4]
    return Terms(*terms[:4])._replace(param=bias[None])


@inline
def _score(a, b, e, out, rank, att, slope):
    for h in range(len(b)):
        score = full(0)
        for c in range(0, b.shape[1], LANES):
            score += load(att, h, c) * leaky_relu(added(a, b, e, h, c), slope)
        out[0, h] = total(score)


@inline
def _score_backward(a, b, e, grad, da, db, de, att, d_att, slope):
    for h in range(len(b)):
        for c in range(0, b.shape[1], LANES):
            z = added(a, b, e, h, c)
            scaled = grad[0, h] * where(z > 0.0, 1.0, slope)
            add(scaled * z, d_att, h, c)
            spread(scaled * load(att, h, c), da, db, de, h, c)


_SCORE = Sweep(_score, _score_backward, per_edge=True)


def additive_score(graph: Graph, *args: Any) -> ndarray:
    terms, slope = Terms(*args[:-1]), args[-1]
    return _SCORE.forward(graph, terms, terms.source.shape[1:2], slope)


def additive_score_backward(
    grad: ndarray, needs: Sequence[bool], graph: Graph, *args: Any
) -> tuple:
    terms, slope = Terms(*args[:-1]), args[-1]
    return _SCORE.backward(grad, needs[2:], graph, terms, slope)
