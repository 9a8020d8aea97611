"""Arrays for kernels."""

import numpy as np
import torch
from numpy import ndarray

from pyg_edgefeat.ops.buffers import empty

Array = ndarray | None

_THREADED = 1 << 16  # Elements, from which PyTorch's threads beat NumPy.
_ABSENT = [np.empty((0,) * dims, np.float32) for dims in range(5)]


def zeros(*shape: int) -> ndarray:
    out = empty(*shape)
    if out.size < _THREADED:
        out.fill(0)
    else:
        torch.from_numpy(out).zero_()
    return out


def copy(array: ndarray) -> ndarray:
    """A contiguous copy, say of a transposed matrix."""
    out = empty(*array.shape)
    if out.size < _THREADED:
        out[...] = array
    else:
        torch.from_numpy(out).copy_(torch.from_numpy(array))
    return out


def optional(array: Array, dims: int) -> ndarray:
    """An empty array for `None`, so that one compilation serves both cases."""
    return _ABSENT[dims] if array is None else array


def sum_parts(partial: ndarray) -> ndarray:
    """Add up what each part has accumulated on its own."""
    if len(partial) == 1:
        return partial[0]
    out = empty(*partial.shape[1:])
    if out.size < _THREADED:
        return np.add.reduce(partial, out=out)
    first, second, *others = torch.from_numpy(partial)
    total = torch.add(first, second, out=torch.from_numpy(out))
    for other in others:
        total += other
    return out


def column_sums(rows: ndarray) -> ndarray:
    """The sum over the first dimension, by PyTorch's cascade."""
    return torch.from_numpy(rows).sum(dim=0).numpy()
