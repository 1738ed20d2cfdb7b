"""What a worker with `model_api` needs at launch, and what its check and its shell do not get."""

from fleet.agents.provider import PLACEHOLDER
from tests.support.fleets import scripted

LOOK = 'echo "[${OPENAI_API_KEY-}][${OPENAI_BASE_URL:+url}]"'


def test_only_the_program_gets_the_gateway_and_a_plain_command_does_not_hide_its_missing_key(fleet):
    check = f'test "$({LOOK})" = "[][]"'
    fleet.plan(scripted("plain", LOOK), scripted("program", LOOK, model_api="openai", check=check))
    assert "OPENAI_API_KEY" in fleet.run(code=2).stderr

    fleet.env |= {"OPENAI_API_KEY": "dummy-key-of-the-launcher", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}
    fleet.run()
    assert [fleet.result(id).strip() for id in ("plain", "program")] == ["[][]", f"[{PLACEHOLDER}][url]"]
    assert fleet("shell", "program", "--", "sh", "-c", LOOK).stdout.strip() == "[][]"
