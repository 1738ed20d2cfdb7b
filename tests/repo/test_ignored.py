import pytest

from fleet.repo.ignored import copy_warnings, files_to_copy
from fleet.repo.paths import Paths
from tests.support.git import make_repository, write


@pytest.fixture
def clone(top):
    return make_repository(top / "build" / "dep", {"lib.so": "lib\n", "README": ""})


@pytest.mark.parametrize("copy", [None, ("build/",)])
def test_a_cloned_dependency_arrives_whole(make_bench, top, clone, copy):
    write(top, {".worktreeinclude": "build/\n"})
    script = 'test "$(git -C build/dep ls-files | xargs)" = "README lib.so"; echo mine >build/dep/lib.so'
    assert make_bench(copy=copy).work(script) == {}
    assert (clone / "lib.so").read_text() == "lib\n"


@pytest.mark.parametrize("copy", [None, ("**/*.so",)])
def test_a_file_of_a_cloned_dependency_arrives_alone(make_bench, top, clone, copy):
    write(top, {".worktreeinclude": "\ufeff*.so\r\n"})
    bench = make_bench(copy=copy)
    assert bench.run(bench.throwaway(), "ls -A build/dep") == "lib.so"


def warnings(repository, copy, readable):
    return copy_warnings(repository, copy, files_to_copy(repository, copy, Paths()), readable)


def test_a_link_that_would_dangle_is_named_with_the_key_that_helps(repository, top, tmp_path):
    write(tmp_path, {"vault/env": "secret"})
    write(top, {"build/real": "", "build/copied": "", ".worktreeinclude": ".env\nbuild/to-*\nbuild/copied\n"})
    (top / ".env").symlink_to(tmp_path / "vault/env")
    for name, target in {"ignored": "real", "copied": "copied", "tracked": "../src", "system": "/usr/bin/env"}.items():
        (top / "build" / f"to-{name}").symlink_to(target)
    inside = f"build/to-ignored is copied as a link to {top}/build/real, which jobs cannot see. Add that to "
    outside = f".env is copied as a link to {tmp_path}/vault/env, which jobs cannot see. Add that to `read`."
    assert warnings(repository, None, []) == [outside, inside + ".worktreeinclude."]
    assert warnings(repository, None, [tmp_path / "vault"]) == [inside + ".worktreeinclude."]


def test_a_named_file_that_is_not_copied_is_named(repository, top, clone):
    write(top, {"loose": "", ".env": ""})
    named = ("loose", ".env", "a.txt", "src/", "build/", "build/dep/lib.so", "absent")
    (warning,) = warnings(repository, named, [])
    assert warning.startswith("`copy` names loose, which jobs will not get")
