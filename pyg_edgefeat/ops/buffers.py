"""CPU buffers, of which the large are kept for reuse.

Most of the cost of a large fresh tensor is page faults: filling one takes
several times as long as filling one that has been used before. A tensor on
a buffer of any size is like any other, but `resize_` cannot enlarge it.
"""

import ctypes
import math
import weakref

import numpy as np

MAX_IDLE_BYTES = 1 << 30
_LARGE = 1 << 18  # Elements, from which a buffer is worth keeping.
_LINE = 64

# By id, oldest first. Finalizers run at any time, so each change is one
# atomic call, and loops run over copies.
_idle: dict[int, np.ndarray] = {}


def empty(*shape: int) -> np.ndarray:
    """Uninitialised float32, aligned to a cache line as PyTorch's is.

    MKL rounds by alignment, so runs would not repeat otherwise.
    """
    size = math.prod(shape)
    needed = 4 * size + _LINE
    block = _fresh(needed) if size < _LARGE else _take(needed)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % _LINE
    if size < _LARGE:
        return np.ndarray(shape, np.float32, block, start)

    # NumPy's views of `array` keep it alive, since a memoryview hides `block`.
    array = np.frombuffer(block.data, np.float32, size, start)
    weakref.finalize(array, _give_back, block).atexit = False
    return array.reshape(shape)


def empty_cache() -> None:
    """Free the idle CPU buffers, of which up to 1 GiB are kept for reuse."""
    _idle.clear()


def _fresh(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)


def _take(size: int) -> np.ndarray:
    """The latest block that fits, since it is likeliest to be in cache."""
    for key, block in reversed(_idle.copy().items()):
        if size <= len(block) <= 1.25 * size and _idle.pop(key, None) is block:
            return block
    return _fresh(size + size // 16)  # So that batches of like size share.


def _give_back(block: np.ndarray) -> None:
    if len(block) <= MAX_IDLE_BYTES:
        _idle[id(block)] = block
    idle = _idle.copy()
    excess = sum(map(len, idle.values())) - MAX_IDLE_BYTES
    for key, oldest in idle.items():
        if excess <= 0:
            break
        _idle.pop(key, None)
        excess -= len(oldest)
