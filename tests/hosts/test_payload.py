from fleet.agents.home import FOLDER
from fleet.hosts.ray import archive
from fleet.hosts.ray.payload import conversation_in
from tests.support.git import write


def test_of_a_home_only_the_clis_own_folder_travels_and_not_through_a_link(tmp_path):
    write(tmp_path / "home", {f"{FOLDER}/sessions/talk": "said", ".npmrc": "a token"})
    conversation_in(tmp_path / "home").pack(tmp_path / "tar")
    archive.unpack(tmp_path / "tar", arrived := tmp_path / "arrived")
    assert [path for path in arrived.rglob("*") if path.is_file()] == [arrived / FOLDER / "sessions/talk"]

    (tmp_path / FOLDER).symlink_to(tmp_path / "home")
    assert conversation_in(tmp_path) is None
