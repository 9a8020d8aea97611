"""Choose the kernels for a device."""

import os
from importlib.util import find_spec

from torch import Tensor

SWITCH = 'PYG_EDGEFEAT_TRITON'
_DEFAULT = '0'  # The Triton kernels have never run on a GPU.

#: The ops that have Triton kernels. On a GPU, any other runs its definition.
GPU_OPS = (
    'additive_attention',
    'additive_score',
    'edge_add',
    'edge_dot',
    'edge_softmax',
    'edge_sum',
    'gated_softplus_sum',
    'gated_sum',
    'in_degree',
    'incident_attention',
    'modulated_sum',
    'moments',
    'neighbor_sum',
    'non_backtracking_sum',
    'rectified_add',
    'relu_sum',
    'reverse_edges',
    'sum_and_max',
    'typed_modulated_sum',
    'typed_sum',
)


def uses_triton() -> bool:
    """Whether the switch is on, and Triton 3.6 or newer is installed."""
    setting = os.environ.get(SWITCH) or _DEFAULT
    if setting not in ('0', '1'):
        raise ValueError(f"Expected {SWITCH} to be 0 or 1 (got '{setting}')")
    if setting == '0' or find_spec('triton') is None:
        return False
    import triton

    return tuple(map(int, triton.__version__.split('.')[:2])) >= (3, 6)


#: The sub-package of `ops` for each type of device.
BACKENDS = {'cpu': 'cpu', 'cuda': 'gpu' if uses_triton() else None}


def backend_of(tensor: Tensor, op: str | None = None) -> str | None:
    """The sub-package of `ops` with kernels for this tensor's device.

    Given the name of an `op`, it must have kernels for that one.
    """
    backend = BACKENDS.get('cpu' if tensor.is_cpu else tensor.device.type)
    lacks_op = backend == 'gpu' and op is not None and op not in GPU_OPS
    return None if lacks_op else backend
