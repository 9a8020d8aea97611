r"""Checks that return a tensor in clean form, or say what is wrong.

A tensor that is clean already comes back as the same object. Under
:func:`torch.compile` and :func:`torch.export.export`, a check that reads
values becomes an assertion in the graph, which cannot quote the value.
"""

from collections.abc import Sequence
from typing import Any, Optional, Union

import torch
from torch import Tensor

from pyg_edgefeat.utils.sharing import shared  # Not for PyG.
from pyg_edgefeat.utils.static import is_static  # Not for PyG.


def check_features(
    value: Any,
    name: str,
    num_rows: Optional[int] = None,
    channels: int = -1,
    dtype: Optional[torch.dtype] = None,
    per: str = 'edge',
) -> Tensor:
    r"""Returns features as a floating-point matrix.

    Args:
        value (torch.Tensor): Integer, boolean or floating-point features of
            shape :obj:`[num_rows, channels]`, or :obj:`[num_rows]` for one
            channel.
        name (str): The name of the argument, for error messages.
        num_rows (int, optional): The expected number of rows.
            (default: :obj:`None`)
        channels (int, optional): The expected number of columns, or
            :obj:`-1` for any. (default: :obj:`-1`)
        dtype (torch.dtype, optional): The type to convert to, by default
            PyTorch's default type. Features in the type of an active
            :class:`torch.autocast` stay as they are. (default: :obj:`None`)
        per (str, optional): What a row describes, for error messages.
            (default: :obj:`"edge"`)
    """
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        width = channels if channels > 0 else 'channels'
        check_dense(value, name, f'[num_{per}s, {width}]')
    if value.dim() not in (1, 2) or value.is_complex():
        raise ValueError(
            f"Expected '{name}' to be a real matrix with one row per {per} "
            f'(got {value.dtype} of shape {list(value.shape)})'
        )
    _check_rows(value, name, num_rows, per)

    out = value.unsqueeze(1) if value.dim() == 1 else value
    if value.dim() == 1 and channels > 1 and value.size(0) == 0:
        out = out.expand(0, channels)  # Made from an empty list.
    if channels > 0 and out.size(1) != channels:
        raise ValueError(
            f"Expected '{name}' to have {channels} feature(s) per {per} "
            f'(got {out.size(1)}, in shape {list(value.shape)})'
        )

    dtype = dtype or torch.get_default_dtype()
    return out if out.dtype == dtype or _is_autocast(out) else out.to(dtype)


def check_pair(
    x: Sequence[Any], src_channels: int, dst_channels: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    r"""Returns the node features of both sides of a bipartite graph."""
    if len(x) != 2:
        raise ValueError(
            f"Expected 'x' to be a tensor or a pair of tensors "
            f'(got {len(x)} items)'
        )
    return (
        check_features(x[0], 'x[0]', None, src_channels, dtype, 'node'),
        check_features(x[1], 'x[1]', None, dst_channels, dtype, 'node'),
    )


@shared  # Not for PyG.
def check_edge_index(
    edge_index: Any,
    num_nodes: Union[int, tuple[int, int]],
) -> Tensor:
    r"""Returns edge indices as a contiguous :obj:`torch.long` tensor.

    Args:
        edge_index (torch.Tensor): Indices of any integer type, of shape
            :obj:`[2, num_edges]`.
        num_nodes (int or (int, int)): The number of nodes, or one number for
            each row of :obj:`edge_index`.
    """
    if not isinstance(edge_index, Tensor):
        raise _not_a_tensor(edge_index, 'edge_index', '[2, num_edges]')
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(
            f"Expected 'edge_index' to have shape [2, num_edges] "
            f'(got {list(edge_index.shape)})'
        )
    dtype = edge_index.dtype
    inexact = dtype.is_floating_point or dtype.is_complex
    # Empty lists make a floating-point tensor.
    if (inexact or dtype == torch.bool) and edge_index.size(1) > 0:
        raise ValueError(
            f"Expected 'edge_index' to be of integer type (got {dtype})"
        )

    edge_index = edge_index.long().contiguous()
    if isinstance(num_nodes, tuple):
        check_index(edge_index[0], 'edge_index[0]', num_nodes[0])
        check_index(edge_index[1], 'edge_index[1]', num_nodes[1])
    else:
        check_index(edge_index, 'edge_index', num_nodes)
    return edge_index


def check_index(index: Tensor, name: str, size: int, of: str = 'node') -> None:
    r"""Raises an :class:`IndexError` for an index outside :obj:`[0, size)`.

    Args:
        index (torch.Tensor): The indices.
        name (str): The name of the argument, for error messages.
        size (int): The number of things that :obj:`index` points to.
        of (str, optional): What it points to, for error messages.
            (default: :obj:`"node"`)
    """
    if (found := _out_of_range(index, name, size)) is not None:
        raise IndexError(
            f"Expected '{name}' to hold indices in [0, {size}), as there are "
            f'{size} {of}s (got {found})'
        )


def check_batch(batch: Optional[Tensor], x: Tensor, num_graphs: int) -> Tensor:
    r"""Returns the graph of each node as a :obj:`torch.long` vector.

    Args:
        batch (torch.Tensor, optional): The batch vector, which may be
            :obj:`None` for a single graph.
        x (torch.Tensor): The node features.
        num_graphs (int): The number of graphs.
    """
    return _check_batch(batch, x.size(0), num_graphs, x.device)


@shared  # Not for PyG.
def _check_batch(
    batch: Any, num_nodes: int, num_graphs: int, device: torch.device
) -> Tensor:
    if batch is None and num_graphs == 1:
        return torch.zeros(num_nodes, dtype=torch.long, device=device)
    if not isinstance(batch, Tensor):
        raise _not_a_tensor(batch, 'batch', '[num_nodes], for several graphs')
    if batch.dim() != 1 or batch.is_floating_point():
        raise ValueError(
            f"Expected 'batch' to be a vector of integers "
            f'(got {batch.dtype} of shape {list(batch.shape)})'
        )
    _check_rows(batch, 'batch', num_nodes, 'node')
    check_index(batch, 'batch', num_graphs, 'graph')
    return batch.long()


@shared  # Not for PyG.
def check_edge_type(
    edge_type: Any,
    num_edges: int,
    num_edge_types: int,
    name: str = 'edge_attr',
) -> Tensor:
    r"""Returns edge types as a contiguous :obj:`torch.long` vector.

    Args:
        edge_type (torch.Tensor): Whole numbers of any type, of shape
            :obj:`[num_edges]` or :obj:`[num_edges, 1]`.
        num_edges (int): The number of edges.
        num_edge_types (int): The number of types.
        name (str, optional): The name of the argument, for error messages.
            (default: :obj:`"edge_attr"`)
    """
    if not isinstance(edge_type, Tensor):
        raise _not_a_tensor(edge_type, name, '[num_edges], holding edge types')
    if edge_type.dim() == 2 and edge_type.size(1) == 1:
        edge_type = edge_type.squeeze(1)
    if edge_type.dim() != 1:
        raise ValueError(
            f"Expected '{name}' to hold one type per edge, in shape "
            f'[num_edges] (got {list(edge_type.shape)})'
        )
    _check_rows(edge_type, name, num_edges, 'edge')

    expected = f"Expected '{name}' to hold whole-number edge types"
    if edge_type.is_floating_point():
        whole = edge_type.frac() == 0  # False for NaN and infinity too.
        if torch.compiler.is_compiling():
            torch._assert_async(whole.all(), expected)
        elif not whole.all():
            raise ValueError(
                f'{expected} in [0, {num_edge_types}) '
                f'(got {edge_type[~whole][0].item():.8g})'
            )

    edge_type = edge_type.long().contiguous()
    if (found := _out_of_range(edge_type, name, num_edge_types)) is not None:
        raise ValueError(f'{expected} in [0, {num_edge_types}) (got {found})')
    return edge_type


def check_dense(value: Any, name: str, shape: str) -> None:
    r"""Refuses anything but a dense tensor, quoting the :obj:`shape` due."""
    if not isinstance(value, Tensor):
        raise _not_a_tensor(value, name, shape)
    if value.layout != torch.strided:
        raise ValueError(
            f"Expected '{name}' to be a dense tensor (got {value.layout}). "
            f"Call 'to_dense()'"
        )


def _not_a_tensor(value: Any, name: str, shape: str) -> Exception:
    expected = f"Expected '{name}' to be a tensor of shape {shape}"
    if value is None:
        return ValueError(f'{expected} (got None)')
    return TypeError(f'{expected} (got {type(value).__name__})')


def _check_rows(
    value: Tensor, name: str, num_rows: Optional[int], per: str
) -> None:
    if num_rows is not None and value.size(0) != num_rows:
        raise ValueError(
            f"Expected '{name}' to have one row for each of the {num_rows} "
            f'{per}s (got {value.size(0)} rows)'
        )


def _out_of_range(index: Tensor, name: str, size: int) -> Optional[int]:
    r"""Returns a value of :obj:`index` outside :obj:`[0, size)`, if any."""
    if torch.compiler.is_compiling():
        valid = ((index >= 0) & (index < size)).all()
        torch._assert_async(valid, f"'{name}' holds a value out of range")
    elif is_static():  # Not for PyG.
        return None  # Not for PyG.
    elif index.numel() > 0 and not 0 <= (found := extreme(index)) < size:
        return found
    return None


@shared  # Not for PyG.
def extreme(index: Tensor) -> int:
    r"""Returns the lowest value if it is negative, and else the highest, in
    one wait for the device.
    """
    low, high = torch.stack(index.aminmax()).tolist()
    return low if low < 0 else high


def _is_autocast(value: Tensor) -> bool:
    device = value.device.type
    enabled = torch.is_autocast_enabled(device)
    return enabled and value.dtype == torch.get_autocast_dtype(device)
