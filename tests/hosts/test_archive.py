import os

from fleet.hosts.ray.archive import Archive, merge, unpack
from tests.support.git import write


def test_a_folder_arrives_with_its_links_and_modes_and_without_its_devices(tmp_path):
    source, arrived = tmp_path / "source", tmp_path / "far/arrived"
    write(tmp_path, {"source/bin/tool": "run", "private/key": "secret"})
    (source / "bin/tool").chmod(0o4755)
    (source / "link").symlink_to(tmp_path / "private")
    os.mkfifo(source / "pipe")
    Archive("p", str(source)).pack(tmp_path / "tar")
    assert b"secret" not in (tmp_path / "tar").read_bytes()
    unpack(tmp_path / "tar", arrived)
    assert sorted(os.listdir(arrived)) == ["bin", "link"]
    assert (arrived / "bin/tool").stat().st_mode & 0o7777 == 0o755
    assert os.readlink(arrived / "link") == str(tmp_path / "private")


def test_a_member_that_is_a_folder_arrives_with_all_below_it(tmp_path):
    write(tmp_path, {"source/dep/deep/code": "code", "source/other": ""})
    Archive("p", str(tmp_path / "source"), ("dep/",)).pack(tmp_path / "tar")
    unpack(tmp_path / "tar", arrived := tmp_path / "arrived")
    assert os.listdir(arrived) == ["dep"] and (arrived / "dep/deep/code").read_text() == "code"


def test_a_stamp_changes_only_with_the_files(tmp_path):
    write(tmp_path, {"a": "1", "other": "1"})
    archive = Archive("p", str(tmp_path), ("a",))
    first = archive.versioned().name
    write(tmp_path, {"other": "22", "more": ""})
    assert archive.versioned().name == first
    write(tmp_path, {"a": "22"})
    assert archive.versioned().name != first


def test_merging_writes_through_no_link(tmp_path):
    write(tmp_path, {"new/file": "new", "new/folder/file": "new", "old/stays": "old", "outside/file": "mine"})
    (tmp_path / "new/link").symlink_to("/")
    (tmp_path / "old/file").symlink_to(tmp_path / "outside/file")
    (tmp_path / "old/folder").symlink_to(tmp_path / "outside")
    merge(tmp_path / "new", tmp_path / "old")
    assert (tmp_path / "outside/file").read_text() == "mine"
    assert (tmp_path / "old/file").read_text() == "new"
    assert sorted(os.listdir(tmp_path / "old")) == ["file", "folder", "stays"]
