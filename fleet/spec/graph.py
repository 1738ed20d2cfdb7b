"""Questions about the dependency graph. Nothing here recurses, so a chain may be any length."""

from collections.abc import Iterable, Mapping, Sequence

Graph = Mapping[str, Sequence[str]]  # id -> its dependencies; dependencies first, except for `sort`


def sort(graph: Graph) -> tuple[list[str], list[list[str]]]:
    """Sort the ids with dependencies first, otherwise as written. Also return some cycles, each as a closed path."""
    order: dict[str, None] = {}
    cycles: list[list[str]] = []
    in_a_cycle: set[str] = set()
    for start in graph:
        path = {} if start in order else {start: iter(graph[start])}
        while path:
            current = next(reversed(path))
            dependency = next((other for other in path[current] if other not in order), None)
            if dependency is None:
                order[path.popitem()[0]] = None
            elif dependency not in path:
                path[dependency] = iter(graph[dependency])
            elif not in_a_cycle & {current, dependency}:
                ids = list(path)
                cycles.append([*ids[ids.index(dependency) :], dependency])
                in_a_cycle.update(cycles[-1])
    return list(order), cycles


def heights(graph: Graph) -> dict[str, int]:
    """Return the length of the longest path from each worker to the end, counting the worker itself."""
    height = dict.fromkeys(graph, 1)
    for worker in reversed(list(graph)):
        for dependency in graph[worker]:
            height[dependency] = max(height[dependency], height[worker] + 1)
    return height


def depths(graph: Graph) -> dict[str, int]:
    """Return the length of the longest path from the start to each worker: 0 without dependencies."""
    depth: dict[str, int] = {}
    for worker, dependencies in graph.items():
        depth[worker] = max((depth[dependency] + 1 for dependency in dependencies), default=0)
    return depth


def descendants(graph: Graph, ids: Iterable[str]) -> set[str]:
    """Return everything that depends on one of `ids`, directly or not."""
    reached, found = set(ids), set()
    for worker, dependencies in graph.items():
        if not reached.isdisjoint(dependencies):
            reached.add(worker)
            found.add(worker)
    return found
