"""The base of the fused layers, and the choice between their two paths."""

import copy
import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing

from pyg_edgefeat import ops
from pyg_edgefeat.nn.fused.linear import swap_linears
from pyg_edgefeat.nn.fused.obstacles import input_obstacle, size_obstacle
from pyg_edgefeat.ops.op import is_transformed

_STEPS = ('message', 'aggregate', 'update', 'edge_update')
_GENERATED = ('propagate', 'edge_updater')  # PyG writes these for each class.
_HOOKS = tuple(
    f'_{step}_forward_{kind}'
    for step in ('propagate', 'message', 'aggregate', 'edge_update')
    for kind in ('pre_hooks', 'hooks')
)


class Fused(MessagePassing):
    """The base of `class Layer(Fused, definition.Layer)`.

    Such a class adds no state. It marks the methods that it replaces with
    :func:`fast_path`, and describes its limits in :meth:`obstacle`.
    """

    #: The fused subclass of each definition.
    registry: ClassVar[dict[type, type]] = {}
    definition: ClassVar[Any]
    #: A step of message passing that a user's subclass overrides.
    overridden: ClassVar[str | None] = None
    #: On fewer edges, a CPU runs the definition as fast. Measured on molecules
    #: with 128 channels. Narrower rows need more edges, up to four times.
    min_edges: ClassVar[int] = 0

    def __init_subclass__(cls: Any, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if Fused in cls.__bases__:
            cls.definition = base = cls.__bases__[-1]
            cls.__doc__ = _with_note(base.__doc__, cls.__doc__)
            cls.__init__ = _swapping_linears(base.__init__)
            if 'forward' not in vars(cls):
                cls.forward = sharing_graphs(base.forward)
            Fused.registry.setdefault(base, cls)
        for step in _STEPS:  # A mixin may bring one.
            if getattr(cls, step) is not getattr(cls.definition, step):
                cls.overridden = step
        # Or PyG would reuse the base's generated code, which ignores masks.
        for name in _GENERATED:
            if name in vars(cls):
                cls.overridden = name
            else:
                setattr(cls, name, getattr(MessagePassing, name))

    def obstacle(self, *args: Any, **kwargs: Any) -> str | None:
        """An option, or an input, that this layer's fast path lacks."""
        return None

    def graph_of(
        self, edge_index: Tensor, num_src: int, num_dst: int | None = None
    ) -> ops.Graph:
        """The graph along which this layer's messages flow."""
        num_dst = num_src if num_dst is None else num_dst
        return ops.Graph.of(edge_index, num_src, num_dst, self.flow)

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        # PyG reads the `# propagate_type:` comments from source code that it
        # caches by class name, which this class shares with its definition.
        self.inspector.get_source(self.definition)
        # An explainer leaves a `propagate` on the instance. Seeing that one,
        # PyG would lose the original, which applies masks, for the class.
        own = self.__dict__.pop('propagate', None)
        super()._set_jittable_templates(raise_on_error)
        if own is not None:
            self.__dict__['propagate'] = own

    def __prepare_scriptable__(self) -> Module:
        plain = object.__new__(self.definition)
        plain.__setstate__(copy.copy(vars(self)))
        return plain if type(self) in Fused.registry.values() else self


def why_not_fused(layer: Module, *args: Any, **kwargs: Any) -> str | None:
    """Tell why a layer would run its plain definition, and not the kernels.

    Args:
        layer: A message passing layer, or a module around some.
        *args: Optionally, the arguments of a call to the layer.
        **kwargs: Their keywords.

    Returns:
        The reason, or :obj:`None` if the layer runs fused.
    """
    inputs = (*args, *kwargs.values())
    if not isinstance(layer, Fused):
        if type(layer) in Fused.registry:
            return "it has not been passed to 'fuse'"
        inner = [m for m in layer.modules() if isinstance(m, MessagePassing)]
        if isinstance(layer, MessagePassing) or not inner:
            return f'there is no fused form of {type(layer).__name__}'
        for part in inner:
            if reason := why_not_fused(part) or size_obstacle(part, inputs):
                return reason
        return input_obstacle(inputs)
    if reason := size_obstacle(layer, inputs):
        return reason
    if layer.overridden:
        return f"'{layer.overridden}' is overridden"
    state = layer.__dict__
    for step in _STEPS:
        if step in state:
            return f"'{step}' is overridden"
    if layer._explain:
        return 'an explainer masks its messages'
    for hooks in _HOOKS:
        if state[hooks]:
            return 'it has a message passing hook'
    if layer._decomposed_layers > 1:
        return "'decomposed_layers' is set"
    if is_transformed():
        return 'it is being exported, traced or transformed'
    return input_obstacle(inputs) or layer.obstacle(*args, **kwargs)


Method = TypeVar('Method', bound=Callable)


def fast_path(method: Method) -> Method:
    """Run a method, or else the definition's: see :func:`why_not_fused`."""
    name = method.__name__

    @functools.wraps(method)
    def dispatch(self: Fused, *args: Any, **kwargs: Any) -> Any:
        if why_not_fused(self, *args, **kwargs) is None:
            return method(self, *args, **kwargs)
        return getattr(self.definition, name)(self, *args, **kwargs)

    return cast(Method, dispatch)


def sharing_graphs(forward: Method) -> Method:
    """Let the steps of one call sort their `edge_index` once between them."""

    @functools.wraps(forward)
    def shared(self: Module, *args: Any, **kwargs: Any) -> Any:
        with ops.shared_graphs():
            return forward(self, *args, **kwargs)

    return cast(Method, shared)


def _with_note(doc: str | None, note: str | None) -> str | None:
    """The definition's docstring, and then what the fused class adds."""
    if not doc or not note:
        return doc or note
    note = textwrap.indent(inspect.cleandoc(note), '    ')
    return f'{inspect.cleandoc(doc)}\n\n.. note::\n{note}'


def _swapping_linears(init: Callable) -> Callable:
    @functools.wraps(init)
    def __init__(self: Fused, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        swap_linears(self)

    return __init__
