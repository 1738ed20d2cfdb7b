from fleet.spec import graph

DIAMOND = {"a": [], "alone": [], "b": ["a"], "c": ["a"], "c2": ["c"], "d": ["b", "c2"]}


def test_heights_count_the_longest_remaining_path():
    assert graph.heights(DIAMOND) == {"a": 4, "alone": 1, "b": 2, "c": 3, "c2": 2, "d": 1}


def test_descendants():
    assert graph.descendants(DIAMOND, ["c", "alone"]) == {"c2", "d"}


def test_sort_keeps_the_written_order_where_it_can():
    assert graph.sort({"z": [], "late": ["b"], "b": [], "a": []}) == (["z", "b", "late", "a"], [])


def test_sort_finds_each_separate_cycle():
    _, cycles = graph.sort({"a": ["b"], "b": ["c"], "c": ["b"], "self": ["self"]})
    assert cycles == [["b", "c", "b"], ["self", "self"]]


def test_a_long_chain_needs_no_recursion():
    chain = {str(n): [str(n - 1)] if n else [] for n in range(5000)}
    assert graph.sort(dict(reversed(chain.items()))) == (list(chain), [])
    assert graph.heights(chain)["0"] == 5000
    assert len(graph.descendants(chain, ["0"])) == 4999
