"""Turns a user's node or edge inputs into vectors."""

from collections.abc import Iterator, Sequence
from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric.utils import cumsum

from pyg_edgefeat import ops
from pyg_edgefeat.data.graphs import Table
from pyg_edgefeat.nn.fused import rows
from pyg_edgefeat.nn.fused.linear import Linear
from pyg_edgefeat.nn.models.block import Dropout
from pyg_edgefeat.nn.models.scaler import RobustScaler

MAX_CODES = 256
#: About how many values are held in float64 at a time.
CHUNK = 2**24
_GPU_ONE_HOT = 2**22  # Up to this size, one product replaces a sort.
_PADDING = torch.iinfo(torch.long).max  # Also the code of a missing category.


class Encoder(torch.nn.Module):
    r"""Scales numbers, looks up categories, and projects both to one vector.

    :obj:`node_type` and :obj:`edge_type` hold categories. All other columns
    are numbers. An integer column of :obj:`x` or :obj:`edge_attr` may hold
    codes or counts, so with up to 256 values it is read both ways. A category
    that training did not see adds nothing.

    :meth:`prepare` has no weights, so it can run once for a whole data set.

    Args:
        out_channels: The size of each output row.
        columns: The number of columns of each input attribute.
        categories: The number of categories in each column, or 0.
        gaps: The number columns whose missing values are flagged.
        dropout: The dropout probability of the numbers.
    """

    vocabulary: Tensor
    coded: Tensor
    offset: Tensor

    def __init__(
        self,
        out_channels: int,
        columns: dict[str, int],
        categories: Sequence[int],
        gaps: Sequence[int],
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.columns = dict(columns)
        self.categories = list(categories)
        self.gaps = list(gaps)
        width = sum(n for key, n in columns.items() if not _is_type(key))
        self.scaler = RobustScaler(width)
        self.dropout = Dropout(dropout)
        # One constant column stands in where there are no numbers.
        self.lin = Linear(max(width + len(gaps), 1), out_channels)

        size = torch.tensor(categories, dtype=torch.long)
        coded = size.nonzero().view(-1)
        shape = (len(coded), max(categories, default=0))
        self.register_buffer('vocabulary', torch.full(shape, _PADDING))
        self.register_buffer('coded', coded, persistent=False)
        offset = cumsum(size[coded])[:-1] + 1  # Row 0 is for the unseen.
        self.register_buffer('offset', offset, persistent=False)
        self.embedding = None
        if len(coded):
            weight = torch.randn(sum(categories) + 1, out_channels)
            weight[0] = 0
            self.embedding = torch.nn.Parameter(
                weight / (2 * len(coded) ** 0.5)
            )

    @staticmethod
    def describe(inputs: Table) -> dict[str, Any]:
        r"""Returns the constructor's arguments for this training data."""
        categories: list[int] = []
        for key, value in inputs.items():
            if _is_type(key):
                categories += [
                    len(_values(c)) for c in _as_codes(value, key).t()
                ]
            elif value.is_floating_point() or key == 'edge_weight':
                categories += [0] * value.size(1)
            else:
                # Two values say no more as categories than as numbers, but a
                # lone column may have to serve as the relations.
                least = 2 if value.size(1) == 1 else 3
                sizes = (len(_values(c)) for c in value.long().t())
                categories += [n * (least <= n <= MAX_CODES) for n in sizes]
        gaps = [_numbers(part).isnan().any(0) for part in _chunks(inputs)]
        return {
            'columns': {key: value.size(1) for key, value in inputs.items()},
            'categories': categories,
            'gaps': torch.stack(gaps).any(0).nonzero().view(-1).tolist(),
        }

    @torch.no_grad()
    def fit(self, inputs: Table) -> None:
        r"""Takes the scaling and the categories from training data."""
        numbers = [v for k, v in inputs.items() if not _is_type(k)]
        if count := sum(value.numel() for value in numbers):
            start = 0
            for value in numbers:
                for block in value.split(max(CHUNK // len(value), 1), dim=1):
                    self.scaler.fit(block.double(), start)
                    start += block.size(1)
            # Larger initial weights keep sparse inputs from being drowned.
            squares = [
                self.scaler(_numbers(part), torch.float32).square().sum()
                for part in _chunks(inputs)
            ]
            size = (torch.stack(squares).sum() / count).sqrt()
            self.lin.reset_parameters()
            self.lin.weight /= size.clamp(min=0.05)
        if self.embedding is not None:
            for i, column in enumerate(self._codes(inputs)):
                values = _values(column)
                self.vocabulary[i, : len(values)] = values

    def prepare(self, inputs: Table, num_rows: int) -> Table:
        r"""Returns the scaled numbers, and the row of each category."""
        weight = self.lin.weight
        if num_rows == 0:  # Graphs without edges need no edge attributes.
            inputs = {
                k: weight.new_zeros(0, n) for k, n in self.columns.items()
            }
        columns = {key: value.size(1) for key, value in inputs.items()}
        if columns != self.columns:
            raise ValueError(
                f'Expected the inputs that the model was built for, with '
                f'these numbers of columns: {self.columns} (got {columns})'
            )
        parts = [self._prepare(part, num_rows) for part in _chunks(inputs)]
        if len(parts) == 1:
            return parts[0]
        return {key: torch.cat([p[key] for p in parts]) for key in parts[0]}

    def _prepare(self, inputs: Table, num_rows: int) -> Table:
        weight = self.lin.weight
        num_rows = min(map(len, inputs.values()), default=num_rows)
        if self.scaler.center.numel():
            raw = _numbers(inputs)
            numbers = self.scaler(raw, weight.dtype)
            if self.gaps:
                numbers = torch.cat([numbers, raw[:, self.gaps].isnan()], 1)
        else:
            numbers = weight.new_zeros(num_rows, 1)
        out = {'numbers': numbers}
        if self.embedding is not None:
            out['categories'] = self._look_up(self._codes(inputs))
        return out

    def forward(self, prepared: Table, relu: bool = False) -> Tensor:
        r"""Projects the output of :meth:`prepare`."""
        out = self.lin(self.dropout(prepared['numbers']))
        if self.embedding is None:
            return ops.rectify(out) if relu else out
        found = _sum_embeddings(self.embedding, prepared['categories'])
        return ops.rectify(out, found) if relu else out + found

    @property
    def num_relations(self) -> Optional[int]:
        r"""The number of categories, if the edges have one type each: in
        :obj:`edge_type`, or else in an integer :obj:`edge_attr`.
        """
        key = 'edge_type' if 'edge_type' in self.columns else 'edge_attr'
        if self.columns.get(key) != 1:
            return None
        return self.categories[-1 if key == 'edge_type' else 0] or None

    def relations(self, prepared: Table) -> Tensor:
        r"""Numbers those types from 0, with -1 for the unseen."""
        return (prepared['categories'][:, -1] - self.offset[-1]).clamp(min=-1)

    def _codes(self, inputs: Table) -> Tensor:
        """Returns the categorical columns as rows of integers."""
        columns = [
            (column, key) for key, v in inputs.items() for column in v.t()
        ]
        return torch.stack(
            [_as_codes(*columns[i]) for i in self.coded.tolist()]
        )

    def _look_up(self, codes: Tensor) -> Tensor:
        place = torch.searchsorted(self.vocabulary, codes.contiguous())
        place = place.clamp_(max=self.vocabulary.size(1) - 1)
        seen = (self.vocabulary.gather(1, place) == codes) & (
            codes != _PADDING
        )
        return ((place + self.offset[:, None]) * seen).t().contiguous()


def _sum_embeddings(weight: Tensor, codes: Tensor) -> Tensor:
    """An embedding bag, in two forms that both have a quicker backward."""
    most = _GPU_ONE_HOT if rows.on_gpu(weight) else rows.MIN_ELEMENTS
    if len(codes) * len(weight) < most:
        hot = codes.new_zeros(len(codes), len(weight), dtype=torch.int32)
        hot.scatter_add_(1, codes, hot.new_ones(codes.shape))
        return hot.to(weight.dtype) @ weight
    owner = torch.arange(len(codes), device=codes.device)
    owner = owner.repeat_interleave(codes.size(1))
    graph = ops.Graph(codes.flatten(), owner, len(weight), len(codes))
    return ops.neighbor_sum(graph, None, weight.unsqueeze(1)).squeeze(1)


def _chunks(inputs: Table) -> Iterator[Table]:
    """Splits the rows into one or more runs of about `CHUNK` values."""
    count = sum(value.numel() for value in inputs.values()) // CHUNK + 1
    split = {key: value.tensor_split(count) for key, value in inputs.items()}
    return ({k: v[i] for k, v in split.items()} for i in range(count))


def _is_type(key: str) -> bool:
    return key.endswith('_type')


def _values(codes: Tensor) -> Tensor:
    values = codes.unique()
    return values[values != _PADDING]


def _as_codes(value: Tensor, key: str) -> Tensor:
    if not value.is_floating_point():
        return value.long()
    whole = value.frac() == 0
    if _is_type(key) and (bad := value[~whole & ~value.isnan()]).numel():
        raise ValueError(
            f"Expected '{key}' to hold whole numbers (got {bad[0]:g})"
        )
    return value.long().masked_fill(~whole, _PADDING)


def _numbers(inputs: Table) -> Tensor:
    columns = {k: v for k, v in inputs.items() if not _is_type(k)}
    for key, value in columns.items():
        # A finite sum is the quick proof that all are finite.
        if not value.sum().isfinite() and value.isinf().any():
            raise ValueError(
                f"Expected '{key}' to hold finite numbers, or NaN for a "
                f'missing one (got infinity in column '
                f'{int(value.isinf().any(0).nonzero()[0])})'
            )
    parts = [value.double() for value in columns.values()] or [
        torch.empty(0, 0)
    ]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
