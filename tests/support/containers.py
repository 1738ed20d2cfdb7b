"""A real podman with storage of its own, and an image made of this machine's busybox: no C library and no Python."""

import contextlib
import io
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tarfile
import tempfile
from pathlib import Path

from fleet.base.files import remove
from tests.support.fleets import until
from tests.support.users import CHECKOUT, as_user

IMAGE = "localhost/tiny"
WITH_TOOLS = "localhost/tools"  # the same, with this machine's shell, curl and git, and their libraries
_TOOLS = CHECKOUT / ".tools/podman/bin"
_SETTINGS = """
[engine]
runtime = "runc"
conmon_path = ["{tools}/conmon"]
tmp_dir = "{folder}/run/tmp"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
[engine.runtimes]
runc = ["{tools}/runc"]
[network]
network_config_dir = "{folder}/networks"
"""
_STORAGE = """
[storage]
driver = "overlay"
graphroot = "{folder}/images"
runroot = "{folder}/run/images"
[storage.options.overlay]
ignore_chown_errors = "true"
"""


class Podman:
    """An engine for one user. `bin` has the `podman` to put on PATH, and `settings` are its user's own."""

    def __init__(self, folder, user):
        self.folder, self.user, self.bin = folder, user, folder / "bin"
        self.settings = folder / "containers.conf"
        for name in ("bin", "run", "lib", "tmp", "home/.config/containers"):
            (folder / name).mkdir(parents=True)
        self.settings.write_text(_SETTINGS.format(tools=_TOOLS, folder=folder))
        (folder / "storage.conf").write_text(_STORAGE.format(folder=folder))
        policy = {"default": [{"type": "insecureAcceptAnything"}]}
        (folder / "home/.config/containers/policy.json").write_text(json.dumps(policy))
        env = {"CONTAINERS_CONF": self.settings, "CONTAINERS_STORAGE_CONF": folder / "storage.conf"}
        env |= {"HOME": folder / "home", "XDG_RUNTIME_DIR": folder / "run", "USER": "without-subordinate-ids"}
        env["TMPDIR"] = folder / "tmp"
        command = ["env", "-u", "XDG_CONFIG_HOME", "-u", "XDG_DATA_HOME", *(f"{k}={v}" for k, v in env.items())]
        if user == "root":  # which could change the machine's cgroups, and keeps some state at fixed paths
            command += ["bwrap", "--dev-bind", "/", "/", "--ro-bind", "/sys/fs/cgroup", "/sys/fs/cgroup"]
            command += ["--bind", f"{folder}/run", "/run", "--bind", f"{folder}/lib", "/var/lib"]
        # No exec: podman leaves this mount namespace, and finds its own files only while something keeps that alive.
        (self.bin / "podman").write_text(f'#!/bin/sh\n{shlex.join([*command, f"{_TOOLS}/podman"])} "$@"\nexit\n')
        (self.bin / "docker").write_text("#!/bin/sh\necho No such image >&2; exit 1\n")  # not the machine's own
        for program in self.bin.iterdir():
            program.chmod(0o755)
        self._command = as_user(user, [self.bin / "podman"], folder)
        self.add(IMAGE, "ENV PATH=/bin:/tools", "ENV FROM_IMAGE=yes", files={"tools/own-tool": "#!/bin/sh\necho own"})
        self.add(WITH_TOOLS, files=_with_libraries("sh", "curl", "printenv", "git"))

    def __call__(self, *args, input=None):
        done = subprocess.run([*self._command, *args], input=input, capture_output=True, cwd="/")
        assert not done.returncode, done.stderr.decode()
        return done.stdout.decode()

    def add(self, name, *changes, files=None, links=None, shell=True, arch=None):
        """Import an image. `changes` are lines as in a Containerfile, and `files` are programs."""
        busybox, packed = shutil.which("busybox"), io.BytesIO()
        applets = set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}
        links = {**{f"bin/{each}": "busybox" for each in sorted(applets) if shell}, **(links or {})}
        with tarfile.open(fileobj=packed, mode="w") as tar:
            for path, data in {"bin/busybox": Path(busybox).read_bytes(), **(files or {})}.items():
                entry, data = tarfile.TarInfo(path), data.encode() if isinstance(data, str) else data
                entry.size, entry.mode = len(data), 0o755
                tar.addfile(entry, io.BytesIO(data))
            for path in links.keys() - (files or {}).keys():
                entry = tarfile.TarInfo(path)
                entry.type, entry.linkname = tarfile.SYMTYPE, links[path]
                tar.addfile(entry)
        options = [*(f"--change={each}" for each in changes), *([f"--arch={arch}"] if arch else [])]
        self("import", "--quiet", *options, "-", name, input=packed.getvalue())
        return name

    def containers(self):
        """Those that are running, and those that have stopped."""
        return self("ps", "--all", "--quiet").split()

    def scratch(self):
        """A folder for one test. Rootless podman keeps its first mount namespace, which lacks pytest's later ones."""
        folder = Path(tempfile.mkdtemp(dir=self.folder.parent))
        folder.chmod(0o755)
        return folder


def _with_libraries(*programs):
    paths = {f"bin/{name}": shutil.which(name, path=os.defpath) for name in programs}
    listed = subprocess.check_output(["ldd", *paths.values()], text=True)
    paths |= {path[1:]: path for path in re.findall(r"(/\S+) \(0x", listed)}
    return {name: Path(path).read_bytes() for name, path in paths.items()}


@contextlib.contextmanager
def podman(user):
    top = Path(tempfile.mkdtemp(prefix="fleet-podman-", dir="/tmp"))
    top.chmod(0o755)
    try:
        yield (engine := Podman(top / "engine", user))
        until(lambda: not engine.containers(), "the containers to be removed")
    finally:
        for holder in (top / "engine/run").rglob("pause.pid"):  # the process that holds its user namespace
            os.kill(int(holder.read_text()), signal.SIGKILL)
        remove(top)
