import pytest
import torch
from conformance.graphs import EDGE_SIZES, make_graph
from torch.testing import assert_close

from pyg_edgefeat.nn.factory import list_convs, make_conv

NAMES = [info.name for info in list_convs()]
every_name = pytest.mark.parametrize('name', NAMES)
every_kind = pytest.mark.parametrize('kind', EDGE_SIZES)


def build(name, kind, out_channels=8, **kwargs):
    torch.manual_seed(0)
    sizes = EDGE_SIZES.get(kind, {})
    return make_conv(name, 3, out_channels, **sizes, **kwargs).eval()


@every_kind
@every_name
def test_edge_input_is_used(name, kind):
    conv = build(name, kind)
    x, edge_index, edge_attr = make_graph(kind)
    if kind != 'type':
        edge_attr = (edge_attr - 0.6).requires_grad_()  # Both signs.
    out, new_attr = conv(x, edge_index, edge_attr)

    other, _ = conv(x, edge_index, edge_attr.roll(1, 0))
    assert (out - other).abs().max() > 1e-3
    if kind != 'type':
        (grad,) = torch.autograd.grad(out.sin().sum(), edge_attr)
        assert grad.isfinite().all() and grad.abs().max() > 1e-4

    if conv.info.updates_edges:
        assert new_attr.shape == (len(edge_attr), conv.edge_out_channels)
    else:
        assert new_attr is edge_attr
        assert conv.edge_out_channels == EDGE_SIZES[kind].get('edge_dim')


@pytest.mark.parametrize('out_channels', [1, 3, 7])
@pytest.mark.parametrize('info', list_convs(), ids=NAMES)
def test_any_width(info, out_channels):
    splits = {'heads': 3, 'towers': 2, 'directed': True, 'concat': False}
    options = [{key: splits[key]} for key in splits if key in info.keywords]
    for kwargs in [{}, *options]:
        conv = build(info.name, 'vector', out_channels, **kwargs)
        assert conv(*make_graph('vector'))[0].shape == (5, out_channels)


@every_name
def test_without_edge_input(name):
    conv = build(name, None)
    x, edge_index, weight = make_graph('weight')
    out, _ = conv(x, edge_index)
    assert not out.allclose(conv(x, edge_index[:, 2:])[0])

    refusal = f"no edge input, since '{name}' was built without 'edge_dim'"
    with pytest.raises(ValueError, match=refusal):
        conv(x, edge_index, weight)

    def adj_t(values):
        return torch.sparse_coo_tensor(
            edge_index.flip(0), values, check_invariants=True
        )

    assert_close(conv(x, adj_t(torch.ones(12)))[0], out)
    with pytest.raises(ValueError, match=refusal):
        conv(x, adj_t(weight))


@every_kind
@every_name
def test_bad_input(name, kind):
    conv = build(name, kind)
    x, edge_index, edge_attr = make_graph(kind)
    with pytest.raises(ValueError, match=r"'edge_attr'.*num_edges.*got None"):
        conv(x, edge_index)
    for rows in (1, 11, 13):
        with pytest.raises(ValueError, match=f'12 edges.*got {rows} rows'):
            conv(x, edge_index, torch.cat([edge_attr] * 2)[:rows])
    with pytest.raises(ValueError, match=r"'edge_attr'.*\[12, 5\]"):
        conv(x, edge_index, torch.ones(12, 5))
    with pytest.raises(ValueError, match=r"'x'.* 3 feature.*got 2"):
        conv(x[:, :2], edge_index, edge_attr)
    for index in (-1, 5):
        with pytest.raises(IndexError, match=rf'5 nodes \(got {index}\)'):
            conv(x, edge_index.where(edge_index != 4, index), edge_attr)


@pytest.mark.parametrize('value', [3, -1, 0.5])
@every_name
def test_bad_edge_type(name, value):
    x, edge_index, _ = make_graph('type')
    with pytest.raises(ValueError, match=rf'\[0, 3\) \(got {value}\)'):
        build(name, 'type')(x, edge_index, torch.tensor([0] * 11 + [value]))


@every_kind
@every_name
def test_other_forms_equal_the_clean_one(name, kind):
    conv = build(name, kind)
    x, edge_index, edge_attr = make_graph(kind)
    x, edge_attr = x.round(), (edge_attr > 0.7).to(edge_attr.dtype)
    expected, _ = conv(x, edge_index, edge_attr)

    forms = [
        (x.double(), edge_index, edge_attr),
        (x.long(), edge_index, edge_attr),
    ]
    forms += [(x, edge_index.int(), edge_attr)]
    forms += [(x, edge_index.t().contiguous().t(), edge_attr)]
    forms += [(x, edge_index, edge_attr.view(12, -1))]
    for dtype in (torch.bool, torch.int32, torch.float64):
        forms += [(x, edge_index, edge_attr.to(dtype))]
    for form in forms:
        assert_close(conv(*form)[0], expected)


@pytest.mark.parametrize('name', [i.name for i in list_convs() if i.bipartite])
def test_two_widths_take_one_tensor(name):
    conv = make_conv(name, (3, 3), 4, edge_dim=2)
    assert conv(*make_graph('vector'))[0].shape == (5, 4)
    with pytest.raises(ValueError, match=r"'x'.* 4 feature.*got 3"):
        make_conv(name, (3, 4), 4, edge_dim=2)(*make_graph('vector'))


@every_name
def test_no_edges_from_empty_lists(name):
    conv = build(name, 'vector')
    x, edge_index, edge_attr = make_graph('vector', 'no edges')
    out, _ = conv(x, torch.tensor([[], []]), torch.tensor([]))
    assert_close(out, conv(x, edge_index, edge_attr)[0])


def test_sparse_features_are_refused():
    x, edge_index, edge_attr = make_graph('vector')
    with pytest.raises(ValueError, match=r"'x'.*dense.*sparse_coo"):
        build('gine', 'vector')(x.to_sparse(), edge_index, edge_attr)


def test_one_lazy_width_cannot_serve_two():
    x, edge_index, edge_attr = make_graph('vector')
    pair = x, x[:, :2]
    with pytest.raises(ValueError, match=r'got 3 and 2.*\(-1, -1\)'):
        make_conv('gat', -1, 4, 2)(pair, edge_index, edge_attr)
    out, _ = make_conv('gat', (-1, -1), 4, 2)(pair, edge_index, edge_attr)
    assert out.shape == (5, 4)


def test_embedding_of_types_scripts():
    adapter = make_conv('gine', 4, 4, num_edge_types=3).adapter
    types = torch.tensor([2, 0])
    assert torch.jit.script(adapter)(types).equal(adapter.weight[types])
