"""A command of `common_files`, in the real sandbox."""

from tests.support.fleets import scripted
from tests.support.git import files_of, make_repository


def test_the_command_is_confined_has_setups_files_and_commits_no_secret(fleet, tmp_path):
    top = make_repository(tmp_path / "repo", {"lock": "", "log": "", ".gitignore": "tool\n"})
    workers = [scripted(id, f"echo {id} | tee {id}.dep lock log", target_files=[f"{id}.dep"]) for id in "ab"]
    fleet.env["TOKEN"] = "a-secret-token\nof-two-lines"

    def plan(command):
        rules = {"log": "union", "lock": {"command": command}}
        config = {"setup": "echo tool > tool", "pass_env": ["TOKEN"], "common_files": rules}
        return fleet.plan(*workers, repo=str(top), config=config)

    assert "would hold a pass_env value" in plan('printf "\\0%s" "$TOKEN" > lock').run(code=1).text
    plan(f"cat tool *.dep > lock; touch stray {tmp_path}/escaped; true").run()
    files = files_of(top, "fleet/crew/result")
    assert (files["lock"], files["log"]) == ("tool\na\nb", "a\nb")
    assert "stray" not in files and not (tmp_path / "escaped").exists()
