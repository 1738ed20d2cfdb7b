import pytest

from fleet.tasks.search.candidate import headline


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Cache the table\n\nIt was rebuilt for each row.", "Cache the table"),
        ("Perfect! Done.\n\n## Experiment 3 summary\n\n---\n**Cache the table**\n", "Cache the table"),
        ("Experiment 3: cache the table", "Experiment 3: cache the table"),
        ("Done.", "Done."),
        (" \n", ""),
    ],
)
def test_an_attempt_is_described_by_the_first_line_that_says_something(message, expected):
    assert headline(message) == expected
