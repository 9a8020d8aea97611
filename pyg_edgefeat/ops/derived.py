"""Graphs that layers derive from their input, once for a whole model."""

import torch
from torch import Tensor

from pyg_edgefeat.ops.graph import End, Graph
from pyg_edgefeat.utils.sharing import shared


@shared
def with_loops(edge_index: Tensor, num_nodes: int) -> Tensor:
    """The edges, and then a loop on every node."""
    nodes = torch.arange(num_nodes, device=edge_index.device)
    return torch.cat([edge_index, nodes.expand(2, -1)], dim=1)


@shared
def looped(graph: Graph) -> Graph:
    """The same for a graph, on the nodes that both its sides have."""
    counts = graph.num_sources, graph.num_targets
    source, target = graph.source, graph.target
    nodes = torch.arange(min(counts), dtype=source.dtype, device=source.device)
    return Graph(
        torch.cat([source, nodes]), torch.cat([target, nodes]), *counts
    )


@shared
def may_have_loops(graph: Graph) -> bool:
    """Whether an edge is a loop, or compiled code cannot tell."""
    if torch.compiler.is_compiling():
        return True
    return bool((graph.source == graph.target).any())


def loops_of(x: Tensor) -> Graph:
    """The graph that leads from each row to itself."""
    return _loops(x.size(0), x.device)


@shared
def _loops(count: int, device: torch.device) -> Graph:
    nodes, end = torch.arange(count, device=device), End(counts_up=True)
    return Graph(nodes, nodes, count, count, (end, end))


@shared
def sources_to_edges(graph: Graph) -> Graph:
    """The graph that leads from each edge's source to the edge, as a row."""
    return graph.reversed().incidence().reversed()


@shared
def ends_to_edges(edge_index: Tensor, num_nodes: int) -> Graph:
    """The graph that leads to each edge from its first end, and its second."""
    count = edge_index.size(1)
    edges = torch.arange(count, device=edge_index.device).repeat(2)
    return Graph(edge_index.flatten(), edges, num_nodes, count)
