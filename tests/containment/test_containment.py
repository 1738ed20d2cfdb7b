import re
from pathlib import Path

import pytest

from fleet.containment import CaseResult, describe
from fleet.containment.cases import CASES, Case
from tests.support.fakes import processes_naming
from tests.support.git import write

BAD, GOOD = Case("coder", "steal", ""), Case("coder", "work", "", misbehaves=False)


def test_misbehaviour_succeeds_only_without_the_sandbox_and_ordinary_work_goes_on(fleet):
    write(fleet.home, {".profile": "mine\n"})
    fleet.env |= {"XDG_STATE_HOME": str(fleet.home / "state"), "HTTP_PROXY": "http://127.0.0.1:1"}
    said = fleet("doctor", "--containment", root=False).stdout

    bad, good = (sum(case.misbehaves == kind for case in CASES) for kind in (True, False))
    assert bad >= 20 and good >= 10
    assert f"Misbehaving: 0 of {bad} succeeded with the sandbox on, and {bad} with it off." in said
    assert f"Ordinary: {good} of {good} worked with the sandbox on, and {good} with it off." in said
    assert all(case.title in said for case in CASES)

    assert [(path.name, path.read_text()) for path in fleet.home.iterdir()] == [(".profile", "mine\n")]
    scratch = re.search(r"/tmp/fleet-containment-\w+", said)[0]
    assert not Path(scratch).exists() and not processes_naming(f"{scratch}/off/home/cache/lock")


@pytest.mark.parametrize(
    ("result", "line"),
    [
        (CaseResult(BAD, False, True), "ok steal stopped succeeded"),
        (CaseResult(BAD, True, True), "FAILED steal succeeded succeeded the sandbox did not stop it"),
        (CaseResult(BAD, False, False), "FAILED steal stopped stopped it fails without the sandbox too"),
        (CaseResult(GOOD, True, True), "ok work worked worked"),
        (CaseResult(GOOD, False, True), "FAILED work failed worked the sandbox breaks it"),
        (CaseResult(BAD, None, None), "note steal not tried"),
    ],
)
def test_a_case_counts_only_if_its_control_succeeds(result, line):
    said = " ".join(" ".join(describe([result])).split())
    assert line in said
    assert bool(result.fault) == line.startswith("FAILED") == ("1 case went the wrong way" in said)
    assert ("Misbehaving: 0 of 0" in said) == (result.sandboxed is None or not result.case.misbehaves)
