"""Call CPU kernels, which see NumPy arrays, with tensors.

A view or a small allocation costs ten times as much on a tensor, and on a
batch of molecules such calls outweigh the arithmetic.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor


def on_arrays(kernel: Callable) -> Callable:
    """Have `kernel` get contiguous arrays, and return tensors.

    An array that it returns is new, or is its first argument or its first
    result. Those keep their tensors: autograd must know what shares memory.
    """

    @functools.wraps(kernel)
    @np.errstate(all='ignore')  # As in PyTorch, NaN passes without a word.
    def call(*args: Any) -> Any:
        arrays = [
            arg.contiguous().numpy(force=True)
            if isinstance(arg, Tensor)
            else arg
            for arg in args
        ]
        results = kernel(*arrays)
        if type(results) is ndarray:
            return torch.from_numpy(results)

        tensors: list = []
        for result in results:
            if result is arrays[0]:
                result = args[0]
            elif tensors and result is results[0]:
                result = tensors[0]
            elif type(result) is ndarray:
                result = torch.from_numpy(result)
            tensors.append(result)
        return tensors

    return call
