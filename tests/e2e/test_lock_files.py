"""A command of `common_files`, in the real sandbox."""

from tests.support.fleets import scripted
from tests.support.git import files_of, make_repository


def test_the_command_is_confined_has_setups_files_and_commits_no_secret(fleet, tmp_path):
    top = make_repository(tmp_path / "repo", {"lock": "", "log": "", ".gitignore": "tool\n"})
    command = f"cat tool *.dep > lock; echo $TOKEN >> lock; touch stray; touch {tmp_path}/escaped; true"
    rules = {"log": "union", "lock": {"command": command}}
    workers = (scripted(id, f"echo {id} | tee {id}.dep lock log", target_files=[f"{id}.dep"]) for id in "ab")
    config = {"setup": "echo tool > tool", "pass_env": ["TOKEN"], "common_files": rules}
    fleet.env["TOKEN"] = "a-long-and-secret-token"
    fleet.plan(*workers, repo=str(top), config=config).run()
    files = files_of(top, "fleet/crew/result")
    assert files["lock"].startswith("tool\na\nb\n") and "secret" not in files["lock"] and files["log"] == "a\nb"
    assert "stray" not in files and not (tmp_path / "escaped").exists()
