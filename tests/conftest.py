from importlib.util import find_spec

import numpy as np
import pytest
import torch

from pyg_edgefeat.nn.fused import update
from pyg_edgefeat.nn.fused.base import Fused
from pyg_edgefeat.ops import buffers, dense

if find_spec('hypothesis'):  # The checks on a GPU can do without.
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        'seeded',
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=25,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile('seeded')


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope='session')
def fused_on_tiny_graphs():
    """Most test graphs are so small that fused layers would step aside."""
    with pytest.MonkeyPatch.context() as patch:
        for layer in Fused, *Fused.registry.values():
            patch.setattr(layer, 'min_edges', 0)
        patch.setattr(update, 'MIN_ELEMENTS', 0)
        yield


@pytest.fixture
def harsh_kernels(monkeypatch):
    """Split even tiny inputs three ways, and fill fresh buffers with NaN."""
    from pyg_edgefeat.ops.cpu import kernel

    threads = torch.get_num_threads()

    monkeypatch.setattr(kernel, '_MIN_WORK_PER_PART', 1)
    monkeypatch.setattr(dense, '_MIN_PRODUCTS', 1)
    monkeypatch.setattr(dense, '_MIN_ELEMENTS', 1)
    monkeypatch.setattr(buffers, '_fresh', lambda n: np.full(n, 255, np.uint8))
    monkeypatch.setattr(torch, 'get_num_threads', lambda: 3)
    monkeypatch.setattr(kernel, '_team_size', lambda: threads)
