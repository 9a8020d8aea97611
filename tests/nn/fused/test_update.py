"""The fused update against PyTorch's own modules, in float64."""

import copy

import pytest
import torch
from devices import assert_near, with_gradients
from fused_cases import small_call, twins
from torch.nn import BatchNorm1d, Identity, LayerNorm
from torch_geometric.nn import BatchNorm

from pyg_edgefeat.nn.fused.update import fused_update

pytestmark = pytest.mark.usefixtures('harsh_kernels')


@pytest.mark.parametrize('build', [LayerNorm, BatchNorm, BatchNorm1d])
@pytest.mark.parametrize('order', [1, 2])
def test_results_and_running_statistics(build, order):
    norm = build(37)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    exact = copy.deepcopy(norm).double()

    def results(out, x, old, module):
        if order == 2:
            out = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        return with_gradients(out, [x, old, *module.parameters()])

    for training in True, True, False:
        x, old = (torch.randn(150, 37).requires_grad_() for _ in range(2))
        keep = torch.rand(150, 37).round() * 2
        out = fused_update(norm.train(training), x, old, lambda _, k=keep: k)
        expected = old + keep * exact.train(training)(x.double()).relu()
        assert_near(
            results(out, x, old, norm), results(expected, x, old, exact)
        )
        assert_near(norm.buffers(), exact.buffers())


@pytest.mark.parametrize('build', [LayerNorm, BatchNorm1d])
def test_an_offset_does_not_cancel(build):
    x = torch.tensor([[10000.0, 10002.0], [10002.0, 10000.0]])
    out = fused_update(build(2), x, None, lambda _: None)
    assert_near([out], [torch.tensor([[0.0, 1.0], [1.0, 0.0]])])


def test_other_norms_are_left_to_their_modules():
    hooked = BatchNorm(3)
    hooked.module.register_forward_hook(lambda *call: None)
    adapting = BatchNorm1d(3)
    adapting.running_mean = adapting.running_var = None
    for norm in (
        hooked,
        adapting,
        Identity(),
        LayerNorm(3, bias=False),
        LayerNorm((4, 3)),
        BatchNorm1d(3, affine=False),
        BatchNorm1d(3, momentum=None),
        BatchNorm1d(3, track_running_stats=False),
    ):
        assert (
            fused_update(norm, torch.ones(4, 3), None, lambda _: None) is None
        )


@pytest.mark.parametrize('norm', ['batch_norm', 'layer_norm'])
def test_gatedgcn_trains_as_its_definition(norm):
    layers, found = twins('gatedgcn', norm=norm, dropout=0.5), []
    args = small_call('gatedgcn')
    for layer in layers:
        torch.manual_seed(1)
        out = layer.train()(*args)
        found.append([*with_gradients(out, [args[0]]), *layer.buffers()])
    assert_near(*found)
