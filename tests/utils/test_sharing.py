"""Within `shared_graphs`, nothing stale is handed out or kept alive."""

import weakref

import pytest
import torch
from torch.testing import assert_close

from pyg_edgefeat import make_conv, nn
from pyg_edgefeat.ops import shared_graphs
from pyg_edgefeat.utils import check_edge_index, static_shapes

EDGES = torch.tensor([[0, 1, 1, 2, 3], [1, 0, 2, 2, 1]])


def test_check_sees_an_edit_and_another_size():
    edge_index = EDGES.clone()
    with shared_graphs():
        check_edge_index(edge_index, num_nodes=(4, 3))
        with pytest.raises(IndexError, match=r'\[0, 2\).*got 2'):
            check_edge_index(edge_index, num_nodes=(4, 2))
        edge_index[0, 0] = -1
        with pytest.raises(IndexError, match='got -1'):
            check_edge_index(edge_index, num_nodes=(4, 3))


def test_a_skipped_check_has_not_passed():
    with shared_graphs():
        with static_shapes():
            check_edge_index(EDGES, 2)
        with pytest.raises(IndexError, match='got 3'):
            check_edge_index(EDGES, 2)


@torch.inference_mode()
def test_types_edited_in_inference_mode():
    conv, x = make_conv('rgcn', 3, 3, num_edge_types=2), torch.randn(4, 3)
    types = torch.zeros(5, dtype=torch.int32)
    expected = conv(x, EDGES, types + 1)
    with shared_graphs():
        conv(x, EDGES, types)
        assert_close(conv(x, EDGES, types.add_(1)), expected)


def test_training_after_inference():
    conv, x = nn.GATv2Conv(3, 3, edge_dim=2), torch.randn(4, 3)
    edge_attr = torch.randn(5, 2, requires_grad=True)
    with shared_graphs():
        with torch.inference_mode():
            expected = conv(x, EDGES, edge_attr)
        assert_close(conv(x, EDGES, edge_attr), expected)


@pytest.mark.parametrize('layer', [nn.GATConv, nn.GATv2Conv])
def test_returned_edges_may_be_edited(layer):
    conv, x = layer(3, 3), torch.randn(4, 3)
    with shared_graphs():
        out, (looped, _) = conv(x, EDGES, return_attention_weights=True)
        looped.zero_()
        assert_close(conv(x, EDGES, return_attention_weights=True)[0], out)


@torch.no_grad()
def test_features_are_not_kept_alive():
    conv, edge_attr = nn.EGNNAConv(3, 3, 2), torch.rand(5, 2)
    alive = weakref.ref(edge_attr)
    with shared_graphs():
        conv(torch.randn(4, 3), EDGES, edge_attr)
        del edge_attr
        assert alive() is None
