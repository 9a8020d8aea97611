"""Join an op's plain definition to its kernels, autograd and the compiler."""

import functools
import importlib
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from pyg_edgefeat.ops.arrays import on_arrays
from pyg_edgefeat.ops.backends import backend_of
from pyg_edgefeat.ops.graph import Graph
from pyg_edgefeat.ops.library import register, spread

MAX_ROWS = 2**31 - 1  # Kernels keep indices in 32 bits.
_MAKE_FX = torch._C._TorchDispatchModeKey.PROXY


def is_transformed() -> bool:
    """Whether a tracer or transform that cannot see kernels is at work."""
    if torch.compiler.is_compiling():
        # In torch 2.8, Dynamo takes `is_exporting()` to be always true.
        return torch.compiler._is_exporting_flag
    return (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.jit.is_tracing()
        or torch._C._get_dispatch_mode(_MAKE_FX) is not None
    )


@functools.cache
def kernels(backend: str, module: str) -> ModuleType:
    """Import kernels on first use, because their compilers load slowly."""
    return importlib.import_module(f'pyg_edgefeat.ops.{backend}.{module}')


def common_dtype(values: Iterable) -> torch.dtype:
    """The type that the float tensors among `values` share, else float32."""
    dtypes = {
        value.dtype
        for value in values
        if isinstance(value, Tensor) and value.is_floating_point()
    }
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


class Op:
    """A differentiable function of `(graph, *tensors, *options)`.

    In float32 or half precision, it runs these functions of the module that
    has the name of its own in the device's backend, such as `ops.cpu`:

    - `<name>(graph, *tensors, *options)` returns the output. With `saves`,
      it returns a tuple of the output and what the backward kernel needs.
    - `<name>_backward(grad, needs, *saved, graph, *tensors, *options)`
      returns a gradient for each tensor whose flag in `needs` is set.

    GPU kernels take tensors, half precision as it is. CPU kernels take float32
    arrays, as :func:`on_arrays` says. The output is in the
    :func:`common_dtype` of the tensors.

    It runs `definition` in float64, on a device without a backend, on rows
    of width zero, and for second derivatives.

    An op without `out` is a composite, whose definition calls other ops. Its
    kernels spare the calls and the tensors between those. Compiled, or on a
    GPU that has none, the definition runs.

    Args:
        definition: The op in plain PyTorch.
        shapes: The dimensions of each tensor, by name. `S`, `T` and `E` count
            sources, targets and edges, and `N` nodes that are both. A
            dimension with a `?` may be 1. They are checked, so that a kernel
            reads nothing out of bounds.
        out: The output's dimensions, or a function from sizes and options to
            its shape.
        saves: Whether the forward kernel returns more than the output.
        dtype: The type of the output, if the op takes no tensors.
        linear: Whether the gradients are the same for any tensors. Those are
            then not kept, and the backward kernel may get `None` for each.
    """

    def __init__(
        self,
        definition: Callable[..., Tensor],
        shapes: dict[str, str],
        out: str | Callable[..., tuple[int, ...]] | None,
        saves: bool,
        dtype: torch.dtype,
        linear: bool,
    ) -> None:
        self.definition = definition
        self.name = definition.__name__
        self.shapes = [(name, dims.split()) for name, dims in shapes.items()]
        self.arity = len(shapes)
        self.dtypes = [
            torch.long if name == 'edge_type' else torch.float32
            for name in shapes
        ]
        self.out = out
        self.saves = saves
        self.dtype = dtype
        self.linear = linear
        self.__doc__ = definition.__doc__
        self.registered = register(self) if out else None
        self.kernels: dict[tuple, Callable] = {}

    def __call__(self, graph: Graph, *args: Any) -> Tensor:
        tensors, options = self.split(args)
        self.sizes(graph, tensors)
        if self._is_plain(graph, tensors):
            return self._run(graph, tensors, options)

        given = [tensor for tensor in tensors if tensor is not None]
        dtypes = {t.dtype for t in given if t.is_floating_point()}
        device, compiling = graph.source.device, torch.compiler.is_compiling()
        backend = backend_of(graph.source, self.name)
        if (
            backend is None
            or any(t.device != device or 0 in t.shape[1:] for t in given)
            or torch.float64 in dtypes
            or is_transformed()
            or (self.registered is None if compiling else _is_huge(graph))
        ):
            return self.definition(graph, *args)

        tensors = self.converted(tensors, keep_floats=backend == 'gpu')
        if compiling and self.registered is not None:
            out = self.registered(*_unpack(graph), *tensors, *options)
        else:
            out = self._run(graph, tensors, options)
        # Half precision comes back as it came, after sums in float32.
        narrow = len(dtypes) == 1 and torch.float32 not in dtypes
        return out.to(dtypes.pop()) if narrow else out

    def _is_plain(self, graph: Graph, tensors: Sequence) -> bool:
        """A quick proof that the CPU kernels take these tensors as is."""
        if torch.compiler.is_compiling() or is_transformed():
            return False
        for t, dtype in zip(tensors, self.dtypes):  # noqa: B905
            if not (
                t is None or (t.dtype is dtype and t.is_cpu and t.numel())
            ):
                return False
        return backend_of(graph.source) == 'cpu' and not _is_huge(graph)

    def _run(self, graph: Graph, tensors: Sequence, options: Sequence) -> Any:
        if torch.is_grad_enabled():
            for tensor in tensors:
                if tensor is not None and tensor.requires_grad:
                    return _Function.apply(self, graph, options, *tensors)
        return self.forward(graph, tensors, options)[0]

    def split(self, args: Sequence) -> tuple[Sequence, Sequence]:
        return args[: self.arity], args[self.arity :]

    def converted(self, tensors: Sequence, keep_floats: bool = False) -> list:
        """The tensors in float32, and edge types as long integers."""
        return [
            t
            if t is None
            or t.dtype == dtype
            or (keep_floats and t.is_floating_point() and dtype != torch.long)
            else t.to(dtype)
            for t, dtype in zip(tensors, self.dtypes, strict=True)
        ]

    def result_dtype(self, tensors: Sequence) -> torch.dtype:
        return common_dtype(tensors) if tensors else self.dtype

    def sizes(self, graph: Graph, tensors: Sequence) -> dict[str, int]:
        """Check the tensors' shapes, and return the size of each dimension."""
        square = graph.num_sources == graph.num_targets
        sizes = {
            'S': graph.num_sources,
            'T': graph.num_targets,
            'E': graph.num_edges,
            'N': graph.num_targets if square else -1,
            '2': 2,
        }
        for (name, dims), tensor in zip(self.shapes, tensors, strict=True):
            if tensor is None:
                continue
            shape = tensor.shape
            fits = len(shape) == len(dims)
            for dim, size in zip(dims, shape):  # noqa: B905
                if sizes.setdefault(dim[0], size) != size:
                    fits = fits and '?' in dim and size == 1
            if not fits:
                wanted = ', '.join(str(sizes.get(d[0], d[0])) for d in dims)
                raise ValueError(
                    f"'{self.name}' expected '{name}' of shape [{wanted}] on "
                    f'a graph with {graph.num_edges} edges, but got '
                    f'{list(shape)}'
                )
        return sizes

    def kernel(self, graph: Graph, suffix: str = '') -> Callable:
        """The forward or `'_backward'` kernel, as a function of tensors."""
        key = backend_of(graph.source), suffix
        if key not in self.kernels:
            module = self.definition.__module__.rpartition('.')[2]
            found = getattr(kernels(key[0], module), self.name + suffix)
            wrap = on_arrays if key[0] == 'cpu' else _on_packed
            self.kernels[key] = wrap(found)
        return self.kernels[key]

    def forward(
        self, graph: Graph, tensors: Sequence, options: Sequence
    ) -> tuple[Tensor, ...]:
        result = self.kernel(graph)(graph, *tensors, *options)
        return result if self.saves else (result,)

    def backward(
        self,
        grad: Tensor,
        needs: Sequence[bool],
        saved: Sequence[Tensor],
        graph: Graph,
        tensors: Sequence,
        options: Sequence,
    ) -> list[Tensor | None]:
        kernel = self.kernel(graph, '_backward')
        grads = kernel(grad, needs, *saved, graph, *tensors, *options)
        return [g if n else None for g, n in zip(grads, needs, strict=True)]


def op(
    *,
    out: str | Callable | None = None,
    saves: bool = False,
    dtype: torch.dtype = torch.float32,
    linear: bool = False,
    **shapes: str,
) -> Callable[[Callable[..., Tensor]], Op]:
    """Declare an :class:`Op` by decorating its definition."""
    return lambda definition: Op(definition, shapes, out, saves, dtype, linear)


def needs_definition(grad: Tensor) -> bool:
    """Whether this backward pass is itself differentiated or vectorised."""
    return torch.is_grad_enabled() or not torch._C._has_storage(grad)


def _on_packed(kernel: Callable) -> Callable:
    @functools.wraps(kernel)
    def call(*args: Any) -> Any:
        return kernel(
            *(_packed(a) if isinstance(a, Tensor) else a for a in args)
        )

    return call


def _packed(x: Tensor) -> Tensor:
    """Contiguous and aligned, or Triton would compile a slower variant."""
    x = x.contiguous()
    return x.clone() if x.data_ptr() % 16 and x.is_floating_point() else x


def _is_huge(graph: Graph) -> bool:
    return graph.most_rows() > MAX_ROWS


def _unpack(graph: Graph) -> tuple[Tensor, Tensor, int, int]:
    return graph.source, graph.target, graph.num_sources, graph.num_targets


class _Function(torch.autograd.Function):
    """The eager route, which shares a graph's sorting between ops."""

    @staticmethod
    def forward(
        ctx: Any, op: Op, graph: Graph, options: Sequence, *tensors: Any
    ) -> Tensor:
        out, *saved = op.forward(graph, tensors, options)
        ctx.call = op, graph, options
        ctx.version = graph.version()
        if op.linear:
            ctx.shapes = [None if t is None else t.shape for t in tensors]
            tensors = (None,) * len(tensors)
        ctx.save_for_backward(*tensors, *saved)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        op, graph, options = ctx.call
        tensors, saved = op.split(ctx.saved_tensors)
        needs = ctx.needs_input_grad[3:]
        if not needs_definition(grad):
            grads = op.backward(grad, needs, saved, graph, tensors, options)
            return None, None, None, *grads

        if graph.version() != ctx.version:
            raise RuntimeError(
                "'edge_index' was modified in place between the forward pass "
                'and a backward pass that needs it'
            )
        if op.linear:
            like = {'dtype': op.dtype, 'device': grad.device}
            tensors = [
                shape and torch.zeros(shape, **like, requires_grad=True)
                for shape in ctx.shapes
            ]
        with torch.enable_grad():
            # Fresh views give partial derivatives, even of related inputs.
            views: list = [
                None if t is None else t.view_as(t) for t in tensors
            ]
            out = op.definition(graph, *op.converted(views), *options)
        found = torch.autograd.grad(
            out,
            [view for view, need in zip(views, needs, strict=True) if need],
            grad.to(out.dtype),
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )
        return None, None, None, *spread(found, needs)
