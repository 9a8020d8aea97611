import copy

import pytest
import torch
from devices import assert_near
from torch.testing import assert_close

from pyg_edgefeat.training.muon import Muon, orthogonalize


def trained(build, shapes, steps=4):
    torch.manual_seed(0)
    params = [torch.randn(shape, requires_grad=True) for shape in shapes]
    start, optimizer = copy.deepcopy(params), build(params)
    for _ in range(steps):
        for p in params:
            p.grad = torch.randn_like(p)
        optimizer.step()
    return [p - q for p, q in zip(params, start, strict=True)]


@pytest.mark.usefixtures('harsh_kernels')
@pytest.mark.parametrize('shape', [(3, 5, 9), (3, 9, 5), (4, 37, 70)])
def test_orthogonalize_is_the_polynomial_of_the_singular_values(shape):
    x = torch.randn(shape, dtype=torch.float64)
    u, s, v = torch.linalg.svd(x, full_matrices=False)
    s = s / (s.norm(dim=1, keepdim=True) + 1e-7)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    assert_close(orthogonalize(x), u * s.unsqueeze(1) @ v)
    assert_near([orthogonalize(x.float())], [u * s.unsqueeze(1) @ v])
    assert ((s - 1).abs() < 0.35).all()


def test_other_parameters_follow_adamw():
    shapes = [(4,), (3, 5)]
    assert_close(
        trained(lambda p: Muon([], p, 0.1, 0.2), shapes),
        trained(lambda p: torch.optim.AdamW(p, 0.1, weight_decay=0.2), shapes),
    )


@pytest.mark.skipif(not hasattr(torch.optim, 'Muon'), reason='older torch')
def test_matrices_follow_pytorchs_muon():
    shapes = [(6, 10), (10, 6), (6, 10)]
    ours = trained(lambda p: Muon(p, [], 0.1, 0.2), shapes)
    theirs = trained(lambda p: torch.optim.Muon(p, 0.2, 0.1), shapes)
    for a, b in zip(ours, theirs, strict=True):
        assert (a - b).norm() < 0.03 * b.norm()  # Theirs is in bfloat16.


def test_a_zero_gradient_moves_nothing():
    assert not orthogonalize(torch.zeros(1, 3, 3)).any()
