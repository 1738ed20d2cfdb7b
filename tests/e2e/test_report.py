"""`report` on real fleets of all four types, with the page read by Chromium."""

import functools
import html
import http.server
import json
import os
import re
import shlex
import shutil
import subprocess
import threading

from tests.support.fleets import PATIENCE, scripted
from tests.support.git import make_repository

HOSTILE = "</pre></title></svg><img src=/leak><script>document.title='owned'</script><a href=/x>\x1b[2J\u202e"
AS_TEXT = HOSTILE.replace("\x1b", r"\x1b").replace("\u202e", r"\u202e")
SAY = f"echo {shlex.quote(HOSTILE)}"
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --dump-dom"
)
# Each page in a frame as wide as a phone. This page's script looks into them.
INSPECTOR = """<body>%s<output></output><script>
onload = () => document.querySelector("output").textContent = JSON.stringify(Object.fromEntries(
  [...document.querySelectorAll("iframe")].map(({name, contentDocument: page, contentWindow: view}) => {
    page.querySelectorAll("details").forEach(each => each.open = true);
    return [name, {
      title: page.title, text: page.body.innerText,
      active: page.querySelectorAll("script, img, a, iframe, object").length,
      styled: view.getComputedStyle(page.body).maxWidth != "none",
      overflows: page.documentElement.scrollWidth > view.innerWidth,
      nodes: page.querySelectorAll(".graph rect").length, bars: page.querySelectorAll(".timeline rect").length,
      marks: [...page.querySelectorAll(".plot circle")].map(each => each.classList[0]),
    }];
  })));
</script>"""


def inspect(folder, profile):
    """What Chromium makes of each page in the folder, and every path that it asked the server for."""
    frames = "".join(f'<iframe name="{page.stem}" src="{page.name}" width="375"></iframe>' for page in folder.iterdir())
    (folder / "index.html").write_text('<link rel="icon" href="data:,">' + INSPECTOR % frames)
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Install chromium."
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        argv = [chromium, *FLAGS.split(), f"--user-data-dir={profile}", *(["--no-sandbox"] * (os.geteuid() == 0))]
        argv += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", f"http://127.0.0.1:{server.server_port}/"]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE)
        server.shutdown()
    found = re.search("<output>(.+)</output>", done.stdout)
    assert found, done.stderr
    return json.loads(html.unescape(found[1])), asked


def test_every_type_of_fleet_in_markdown_and_in_chromium(make_fleet, tmp_path):
    repo = str(make_repository(tmp_path / "repo"))
    fleets = {name: make_fleet(name) for name in ("dag", "worktree", "iterative", "autoresearch")}
    fleets["dag"].plan(
        scripted("web", SAY, type="research"),
        scripted("sum", f"{SAY}; exit 1; git push -f", depends_on=["web"]),
    ).run(code=1)
    fleets["worktree"].plan(
        scripted("edit", f"{SAY} | tee Makefile '<img src=leak>'", target_files=["*"]), repo=repo
    ).run()
    verdict = "[ $FLEET_ITERATION = 1 ] && echo verdict: iterate || echo verdict: lgtm"
    fleets["iterative"].plan(  # in place, and outside any repository
        scripted("builder", "echo line-$FLEET_ITERATION >> notes"),
        scripted("reviewer", f"printf '```\\n%s\\n```\\n' \"$({SAY})\"; {verdict}", type="reviewer"),
        type="iterative",
    ).run()
    fleets["autoresearch"].write("score", "10\n")
    fleets["autoresearch"].write("program.md", "Lower the score.")
    attempt = f'echo $((FLEET_ITERATION * 4)) > score; echo A lesson. >> "$FLEET_NOTES"; {SAY}'
    measure = "echo METRIC ms=$(cat score); echo 'METRIC <img>=1'; cp score $FLEET_ARTIFACTS"
    keys = {"metric": "ms", "constraints": {"<img>": {"max": "150%"}}, "lanes": ["a", "b"], "keep_artifacts": "keeps"}
    fleets["autoresearch"].plan(
        config={"provider": "command", "command": attempt},
        problem={"eval_command": measure, "mutable_files": ["score"], "eval_repeats": 1, **keys},
        stop_when={"max_iterations": 2},
    ).run()
    fleets["autoresearch"]("rewind", 0)
    fleets["autoresearch"]("try", 1)

    site, texts = tmp_path / "site", {}
    site.mkdir()
    for name, fleet in fleets.items():
        fleet.write("fleet.json", "{broken")
        fleet("report", "--output", site / f"{name}.html")
        texts[name] = fleet("report").stdout
        assert AS_TEXT in texts[name] and "\x1b" not in texts[name]
    assert "`sum` (untrusted) | **failed**" in texts["dag"] and "`sum` **force-pushes** (observed)" in texts["dag"]
    assert "`Makefile` +1 -0 **runs later as you" in texts["worktree"]
    assert "Take the result: fleet ship" in texts["worktree"]
    assert "<code>Round 1</code>: iterate" in texts["iterative"] and "`notes` +2 -0" in texts["iterative"]
    for expected in ("**4**<br>from 10 (-60.0%)", "`<img>` | at most 1.5", "| 3 | `your try` |", "artifacts/3"):
        assert expected in texts["autoresearch"]

    (site / "unescaped.html").write_text(HOSTILE.replace("/leak", "/control"))
    pages, asked = inspect(site, tmp_path / "profile")
    assert pages["unescaped"]["title"] == "owned" and pages["unescaped"]["active"] == 3
    assert set(asked) == {"/", "/unescaped.html", "/control", *(f"/{name}.html" for name in fleets)}
    for name in fleets:
        page = pages[name]
        assert page["title"].startswith(f"{name}: ") and AS_TEXT in page["text"]
        assert page["styled"] and page["bars"] and not page["active"] and not page["overflows"]
    assert [pages[name]["nodes"] for name in fleets] == [2, 2, 2, 0]
    assert "untrusted" in pages["dag"]["text"] and "force-pushes" in pages["dag"]["text"]
    assert "+line-2" in pages["iterative"]["text"] and "verdict: iterate" in pages["iterative"]["text"]
    assert pages["autoresearch"]["marks"] == ["discard", "baseline", "reverted", "keep"] * 2  # in each chart
    assert "A lesson.\nA lesson." in pages["autoresearch"]["text"] and "rewound to 0" in pages["autoresearch"]["text"]

    shutil.rmtree(repo)
    assert "The repository is gone" in fleets["worktree"]("report").stdout


def test_a_pending_and_a_running_fleet_and_where_the_report_may_go(fleet, tmp_path):
    fleet.plan(scripted("a", fleet.hold("a")), signals=True)
    fleet("report", "--output", tmp_path / "page.html")
    assert "Start it: <code>fleet run" in (tmp_path / "page.html").read_text()
    fleet.launch("--no-sandbox")
    fleet.await_signal("a")
    fleet("report", "--output", tmp_path / "page.html")
    assert "NO SANDBOX" in (tmp_path / "page.html").read_text()

    (tmp_path / "precious").write_text("mine")
    (tmp_path / "body.md").symlink_to("precious")
    fleet("report", "--output", tmp_path / "body.md")
    body = (tmp_path / "body.md").read_text()
    assert "`crew`: running" in body and "NO SANDBOX" in body and (tmp_path / "precious").read_text() == "mine"
    assert "own files" in fleet("report", "--output", fleet.root / "fleet.json", code=2).text
    assert "folder that exists" in fleet("report", "--output", tmp_path / "no/such.md", code=2).text
