"""What fleet writes on GitHub, from a real report with the worst that workers could put in it."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from fleet.base.layout import Layout
from fleet.github.bodies import Bodies
from fleet.views.report.facts import Writing, gather
from tests.support.github import LIMIT

HOSTILE = "```\n@octocat fixes #1, closes GH-2, resolves https://github.com/a/b/issues/3 &commat;team\n![](http://x)"
LIVE = re.compile(r"@\w|#\d+|GH-\d|issues/\d|&commat;")


@pytest.fixture
def report(tmp_path):
    (tmp_path / "fleet.json").write_text('{"workers": [{"id": "a", "task": "Look."}]}')
    return gather(Layout(tmp_path))


@pytest.fixture
def bodies(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    return Bodies(Path("/srv/crew"), Path("/home/ann/shop"))


def with_texts(report, text, times=1):
    texts = [Writing(text[:50], "", True, text)] * times
    return replace(report, messages=texts, reviews=texts, outputs=texts)


def test_an_agents_words_mention_nobody_and_close_nothing(report, bodies):
    body = bodies.pull_request(with_texts(report, HOSTILE), [HOSTILE], 7, is_unfinished=False)
    comment = bodies.comment("Own words.", HOSTILE)
    assert LIVE.findall(body) == ["#7"] and body.startswith("Closes #7\n") and body.count("octocat") == 7
    assert not LIVE.search(comment + bodies.title(HOSTILE))
    assert "<img" not in MarkdownIt().render(body) + MarkdownIt().render(comment)


def test_no_path_of_this_machine_is_published(report, bodies, tmp_path):
    paths = "/home/ann/shop/a.py /home/ann/.cache /srv/crew/workers /home/anna"
    body = bodies.pull_request(with_texts(report, paths), [], None, is_unfinished=False)
    assert "./a.py ~/.cache FLEET_ROOT/workers /home/anna" in body
    assert str(tmp_path) in report.next_steps[0] and str(tmp_path) not in body


def test_a_body_fits_however_much_it_grows_by_being_made_inert(report, bodies):
    text = "@" * 100_000
    body = bodies.pull_request(with_texts(report, text[:1900], 30), [text], 7, is_unfinished=True)
    assert len(body.encode()) <= LIMIT and "Some texts are left out" in body and "### Workers" in body
    assert len(bodies.comment("Own words.", text).encode()) <= LIMIT and len(bodies.title(text)) <= 256
