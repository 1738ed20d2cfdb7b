import pytest

from fleet.tasks.search.change import headline


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Cache the table\n\nIt was rebuilt for each row.", "Cache the table"),
        ("Perfect! Done.\n\n## Experiment 3 summary\n\n---\n**Cache the table**\n", "Cache the table"),
        ("Experiment 3: cache the table", "Experiment 3: cache the table"),
        ("Here's a summary:\n\n- Cache the table\n- It was slow", "Cache the table"),
        ("I've completed the experiment. What I changed in `rows.py`:\nCache the table", "Cache the table"),
        ("Cache the table:", "Cache the table"),
        ("表をキャッシュする", "表をキャッシュする"),
        ("Done.", ""),
        (" \n", ""),
    ],
)
def test_an_attempt_is_described_by_the_first_line_that_says_something(message, expected):
    assert headline(message) == expected
