r"""node2vec, and DeepWalk as its unbiased case."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_geometric.data import Data
from tqdm import tqdm

from pyg_edgefeat.nn.walks.adjacency import adjacency
from pyg_edgefeat.ops.buffers import empty

_MIN_STEPS = 1000  # Small graphs take fewer walks per step to have as many.
_NODES_PER_STEP = 8192  # The most, so that a step's gradients stay in cache.
_NOISE_PER_NODE = 16  # The resolution of the table of negative samples.


@dataclass
class Node2Vec:
    r"""Node embeddings from biased random walks, from the `"node2vec: Scalable
    Feature Learning for Networks" <https://arxiv.org/abs/1607.00653>`_ paper.

    A walk that came from :math:`t` to :math:`v` moves on to :math:`x` with
    probability proportional to

    .. math::
        w_{vx} \cdot \begin{cases}
            1 / p & \text{if } x = t \\
            1 & \text{if } t \text{ has an edge to } x \\
            1 / q & \text{otherwise,}
        \end{cases}

    where :math:`w` is :obj:`data.edge_weight`, or 1 without it. Walks follow
    the direction of edges, so an undirected graph stores both. Skip-gram with
    negative sampling then draws together the nodes that share a window. It
    departs from the paper in sharing negative samples along a walk, and in
    taking Adagrad steps on batches of walks.

    Embeddings of separate fits are not comparable with each other.

    Args:
        dim (int, optional): The size of each embedding. (default: :obj:`128`)
        p (float, optional): The return parameter. Low values keep a walk
            near its start. (default: :obj:`0.25`)
        q (float, optional): The in-out parameter. Low values lead a walk
            outwards. (default: :obj:`0.25`)
        walk_length (int, optional): The nodes of a walk, its start included.
            (default: :obj:`80`)
        walks_per_node (int, optional): The walks that start from each node.
            (default: :obj:`10`)
        window (int, optional): How far a node's context reaches to each
            side. (default: :obj:`10`)
        seed (int, optional): Repeats the result bit for bit, on any number
            of threads. (default: :obj:`0`)
        negatives (int, optional): The weight of the negative samples for
            each positive pair. (default: :obj:`5`)
        lr (float, optional): Adagrad's learning rate. (default: :obj:`0.2`)
        progress (bool, optional): Whether a fit that takes over a second
            shows a progress bar. (default: :obj:`True`)
    """

    dim: int = 128
    _: KW_ONLY
    p: float = 0.25
    q: float = 0.25
    walk_length: int = 80
    walks_per_node: int = 10
    window: int = 10
    seed: int = 0
    negatives: int = 5
    lr: float = 0.2
    progress: bool = True

    def __post_init__(self) -> None:
        for name, least in [
            ('dim', 1),
            ('walk_length', 2),
            ('walks_per_node', 1),
            ('window', 1),
            ('seed', 0),
            ('negatives', 1),
        ]:
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise ValueError(
                    f"Expected '{name}' to be an integer of at least {least} "
                    f'(got {value!r})'
                )
        for name in ['p', 'q', 'lr']:
            value = getattr(self, name)
            if not (isinstance(value, Real) and 1e-300 < float(value) < 1e300):
                raise ValueError(
                    f"Expected '{name}' to be a positive, finite number "
                    f'(got {value!r})'
                )

    def fit_transform(self, data: Data) -> Tensor:
        r"""Returns float32 node embeddings of shape :obj:`[num_nodes, dim]`.

        They are computed on the CPU, and returned on the device of
        :obj:`data.edge_index`. A node that no walk visits, such as an
        isolated one, has zeros.
        """
        from pyg_edgefeat.ops.cpu.walks.skip_gram import SkipGram

        walk, degree = self._walker(data)
        num_nodes, starts = len(degree), degree.nonzero()[0]
        device = data.edge_index.device
        if len(starts) == 0:
            return torch.zeros(
                num_nodes, self.dim, dtype=torch.float32, device=device
            )

        rng = np.random.default_rng(self.seed)
        total = len(starts) * int(self.walks_per_node)
        size = max(
            1, min(total // _MIN_STEPS, _NODES_PER_STEP // self.walk_length)
        )

        def walk_from_each_node() -> Iterator[ndarray]:
            order = rng.permutation(starts)
            for i in range(0, len(order), size):
                key = rng.integers(2**63)
                yield walk(order[i : i + size], self.walk_length, key)

        table = empty(2 * num_nodes, self.dim)
        rng.random(dtype=np.float32, out=table)
        table -= 0.5
        table /= self.dim
        noise = _noise(walk_from_each_node(), num_nodes)
        shape = size, self.walk_length
        model = SkipGram(
            table, noise, shape, self.window, self.negatives, self.lr
        )

        with tqdm(
            desc=type(self).__name__,
            total=total,
            unit=' walks',
            delay=1,
            disable=not self.progress,
        ) as bar:
            for _ in range(self.walks_per_node):
                for walks in walk_from_each_node():
                    model.step(walks, int(rng.integers(2**63)))
                    bar.update(len(walks))

        visited = model.squares[:num_nodes, None] > 0
        z = np.where(visited, table[:num_nodes], 0)
        return torch.from_numpy(z).to(device)

    def walks(self, data: Data) -> Tensor:
        r"""Returns walks, as :obj:`[walks_per_node * num_nodes, walk_length]`.

        Row :obj:`i` starts at node :obj:`i % num_nodes`. A walk that meets a
        node with no way out is padded with :obj:`-1`.
        """
        walk, degree = self._walker(data)
        starts = np.tile(np.arange(len(degree)), self.walks_per_node)
        key = np.random.default_rng(self.seed).integers(2**63)
        walks = walk(starts, self.walk_length, key)
        return torch.from_numpy(walks).to(data.edge_index.device)

    def _walker(self, data: Data) -> tuple[Callable, ndarray]:
        r"""Returns the function that walks, and each node's out-degree."""
        from pyg_edgefeat.ops.cpu.walks.walker import Walker

        self.__post_init__()  # A setting may have been assigned since.
        ptr, target, weight = adjacency(data)
        return Walker(ptr, target, weight, self.p, self.q), ptr.diff().numpy()


@dataclass
class DeepWalk(Node2Vec):
    r"""Node embeddings from first-order random walks, from the `"DeepWalk:
    Online Learning of Social Representations"
    <https://arxiv.org/abs/1403.6652>`_ paper.

    This is :class:`Node2Vec` with :math:`p = q = 1`, and takes its other
    arguments. It trains by negative sampling, where the paper uses a
    hierarchical softmax.
    """

    p: float = field(default=1.0, init=False, repr=False)
    q: float = field(default=1.0, init=False, repr=False)


def _noise(batches: Iterator[ndarray], num_nodes: int) -> ndarray:
    r"""Lists nodes in proportion to their visits to the power of 3/4."""
    visits = np.zeros(num_nodes)
    for walks in batches:
        np.add.at(visits, walks[walks >= 0], 1.0)
    mass = visits**0.75
    copies = np.ceil(mass * (_NOISE_PER_NODE / mass[mass > 0].mean()))
    return np.arange(num_nodes, dtype=np.int32).repeat(copies.astype(int))
