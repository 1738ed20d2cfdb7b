"""The recipes of docs/training.md, on stand-ins for the projects that they fit."""

import functools
import http.server
import json
import re
import subprocess
import threading

import pytest

from tests.support.fleets import TOP
from tests.support.git import files_of, write
from tests.support.loops import outcomes, prompt_of, research

EVAL_SH, TRAINING, HEADER, SCORE_PY, EVOLVING = re.findall(
    r"(?ms)^```\w+\n(.*?)^```", (TOP / "docs/training.md").read_text()
)
TRAIN = """\
import os, pathlib, urllib.request
RATE, MB = 1, 2048
assert os.environ["CUDA_VISIBLE_DEVICES"] == "1" and os.path.isdir("/sys/devices")
cache, compiled = pathlib.Path.home() / ".cache", pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
if not (cache / "kernel").exists():
    os.environ["no_proxy"] = ""
    urllib.request.urlretrieve("http://HOST/kernel", cache / "kernel")
print("already compiled:", compiled.exists())
compiled.mkdir(exist_ok=True)
print("val_bpb:  ", int((cache / "autoresearch/data").read_text()) * int((cache / "kernel").read_text()) / RATE)
print("peak_vram_mb:  ", MB)
"""
EVALUATOR = """\
from runpy import run_path
from types import SimpleNamespace
def evaluate(path):
    if (size := run_path(path).get("SIZE")) is None:
        return SimpleNamespace(metrics={"combined_score": 0.0, "error": "no SIZE"}, artifacts={"hint": "define it"})
    return {"combined_score": size / 10, "size": size}
"""


@pytest.fixture
def kernel_host(tmp_path):
    write(tmp_path, {"hub/kernel": "2"})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "hub")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_training_uses_what_setup_fetched_and_compiled_and_fills_the_users_table(fleet, kernel_host):
    project = '[project]\nname = "training"\nversion = "0"\nrequires-python = ">=3"\n'
    train = TRAIN.replace("HOST", kernel_host)
    files = {"program.md": "Loop for ever.\n", "train.py": train, "eval.sh": EVAL_SH, "pyproject.toml": project}
    write(fleet.home, {".cache/autoresearch/data": "3"})
    write(fleet.root, files)
    subprocess.run(f"uv lock -q --offline --no-cache && {HEADER}", shell=True, cwd=fleet.root, check=True)
    plan = json.loads(TRAINING)
    setup = {"command": plan["config"]["setup"], "allow_hosts": [kernel_host]}
    config = plan["config"] | {"setup": setup}
    # All that such a program.md asks of an agent, which fleet would have done itself.
    overdo = "git commit -qam Faster; bash eval.sh > run.log; grep val_bpb run.log >> results.tsv"
    attempts = [f"sed -i 's/= 1, /= 2, /' train.py; {overdo}", "sed -i 's/2, 2048/3, 4096/' train.py"]
    fleet.env["CUDA_VISIBLE_DEVICES"] = "1"
    research(fleet, attempts, files=files, problem=plan["problem"], config=config).run()
    rows = [line.split("\t")[1:4] for line in (fleet.root / "results.tsv").read_text().splitlines()]
    assert rows == [["val_bpb", "memory_gb", "status"], ["6", "2", "keep"], ["3", "2", "keep"], ["2", "4", "discard"]]
    assert "already compiled: True" in prompt_of(fleet, "experiment", 1)
    assert set(files_of(fleet.root, "fleet/crew/result")) - {"results.tsv"} == {*files, "uv.lock"}


def test_an_evaluators_scores_are_recorded_and_its_error_is_a_crash(fleet):
    files = {"program.md": "Grow.\n", "evaluator.py": EVALUATOR, "initial_program.py": "SIZE = 1\n"}
    attempts = [": > initial_program.py", "echo SIZE = 5 > initial_program.py"]
    config, problem = {"setup": "python3 -m venv --without-pip .venv"}, json.loads(EVOLVING)["problem"]
    research(fleet, attempts, files=files | {"score.py": SCORE_PY}, problem=problem, config=config).run()
    status = fleet.status()
    assert outcomes(status) == ["baseline", "crash", "keep"]
    assert status["iterations"][2]["metrics"] == {"combined_score": 0.5, "size": 5}
    assert "define it" in prompt_of(fleet, "experiment", 2)
