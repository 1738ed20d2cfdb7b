"""Finds the installations that the launcher's PATH belongs to, and the variables that they need."""

import functools
import os
import re
import sys
from collections.abc import Mapping, Sequence

from fleet.sandbox import system
from fleet.sandbox.environment import real_home, search_path
from fleet.sandbox.paths import clean, find_program, is_program, list_folder, parents, within, within_any

CODEX_RELEASE = "codex-resources"  # marks a release from codex's own installer, with its rg
# A folder that holds all the names in one of these rows is an installation, and is shown whole.
_MARKS = (
    ("pyvenv.cfg",),
    ("conda-meta",),
    ("shims", "versions"),  # pyenv, rbenv, nodenv
    ("shims", "installs"),  # asdf, mise
    ("tools/image",),  # volta
    ("Cellar",),  # Homebrew
    ("lib/node_modules",),
    ("lib/rustlib",),
    ("lib/jvm.cfg",),
    ("pkg/tool",),  # Go
    ("nvvm",),  # CUDA
    ("boot", "conf/logging"),  # Maven
    (CODEX_RELEASE,),
)
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share")  # of any other folder with a bin
_PRIVATE = ("var", "etc/npmrc", ".npmrc", ".condarc", "pip.conf")  # sockets and logins in an installation
_PERSONAL = (
    *(".local/share", ".local/state", ".config", ".cache", ".ssh", ".gnupg", ".aws", ".docker", ".npmrc"),
    *(".cargo/credentials.toml", ".claude", ".codex", ".gemini", ".pi/agent"),
    *("Library/Keychains", "Library/Application Support"),
)
_SHARED = ("/tmp", "/var/tmp", "/var/lib", "/run/user", "/etc", "/dev", "/proc")
_SHARED_ON_A_MAC = ("/private/tmp", "/private/var/folders", "/private/var/run", "/private/etc", "/Volumes")

_VERSION_VARIABLES = ("PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN")
_PREFIX_VARIABLES = ("JAVA_HOME", "GOROOT", "CONDA_PREFIX", "CUDA_HOME", "ASDF_DIR")
_PATH_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "PIP_CERT", "LD_LIBRARY_PATH"),
)
BUILD_VARIABLES = (  # where a development shell tells compilers to look
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"),
    *("CMAKE_PREFIX_PATH", "CMAKE_INCLUDE_PATH", "CMAKE_LIBRARY_PATH", "ACLOCAL_PATH", "LIBCLANG_PATH"),
)
_PKG_CONFIG = re.compile(r"(.+)/(?:lib|lib64|share)(?:/[^/]+)?/pkgconfig")  # the group is the prefix that it describes
_PI_NODE = ".local/share/pi-node"  # in the home folder: the Node that pi's installer brings
_ROOT_VARIABLES = {
    "pyenv": "PYENV_ROOT",
    "rbenv": "RBENV_ROOT",
    "nodenv": "NODENV_ROOT",
    "asdf": "ASDF_DATA_DIR",
    "mise": "MISE_DATA_DIR",
    "volta": "VOLTA_HOME",
}
_VERSION_FILES = {"asdf": ".tool-versions", "mise": ".config/mise/config.toml"}  # in the home folder

PYTHON = os.path.realpath(sys.executable)
PACKAGE = clean(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class Toolchains:
    """The paths and variables with which a job can run the programs on the launcher's PATH.

    `workspaces` are trees that workers write, so a link in one is followed only to a Python. `command` is the job's
    own program.
    """

    def __init__(self, launcher: Mapping[str, str], workspaces: Sequence[str] = (), command: str = "") -> None:
        self.paths: set[str] = set()  # to show read-only
        self.hidden: set[str] = set()  # logins and sockets below those paths
        self.version_files: list[str] = []  # what programs look for in the home folder, relative to it
        self.linked: dict[str, str] = {}  # folders reached through a link that leaves a workspace -> their real paths
        self.variables = {name: launcher[name] for name in _VERSION_VARIABLES if name in launcher}
        self._launcher = launcher
        self._home = real_home(launcher)
        self._workspaces = set(workspaces)
        self._real = functools.cache(os.path.realpath)
        self._seen: set[str] = set()
        self._too_wide = self._wide_folders()

        folders = search_path(launcher)
        for folder in folders:
            self._add_programs(folder)
        self._add_command(command, folders)
        if self.linked:
            self.variables["PATH"] = os.pathsep.join(self.with_real_paths(folders))
        self._add_variables()
        self._add_build_variables()
        self._add_rustup(folders)
        self._add_uv(folders)
        self.own = self._add_own()  # the paths of fleet's own code

    def with_real_paths(self, folders: Sequence[str]) -> list[str]:
        """Return PATH's entries, each followed by its real path if it leaves a workspace through a link.

        A worktree lacks such a link, as in `.devenv/profile/bin`. The real path is only named here, and not shown,
        since a worker may have made the link. It serves if the job sees it anyway, as it does /nix/store.
        """
        return [name for folder in folders for name in (folder, self.linked.get(folder)) if name]

    def variables_outside_projects(self) -> dict[str, str]:
        """Return the variables, less the compilers' search paths in a repository.

        For a worktree that has a path of its own, those would name the user's headers in place of the worker's.
        """
        variables = dict(self.variables)
        for name in variables.keys() & BUILD_VARIABLES:
            paths = variables.pop(name).split(os.pathsep)
            if outside := [path for path in paths if not self._touches_a_project(self._real(path))]:
                variables[name] = os.pathsep.join(outside)
        return variables

    def _add_command(self, name: str, folders: Sequence[str]) -> None:
        """Follow the job's own program if it is a link. /usr/bin is too big to search for links at every start."""
        if "/" not in name and (program := find_program(name, folders)):
            self._follow(program)

    def _wide_folders(self) -> set[str]:
        """Return the folders that are never shown whole, and every folder above them."""
        homes = {self._home, os.path.realpath(self._home)}
        named = (self._launcher.get(name, "") for name in ("TMPDIR", "XDG_RUNTIME_DIR", "XDG_DATA_HOME"))
        folders = [f"{home}/{name}" for home in homes for name in _PERSONAL]
        folders += [*_SHARED, *_SHARED_ON_A_MAC, *(clean(folder) for folder in named if os.path.isabs(folder))]
        return {*folders, *(above for folder in folders for above in parents(folder))}

    def _show(self, path: str) -> bool:
        """Show a path under its own name and its real one. False if it is missing or unsafe."""
        if not os.path.exists(path) or self._escapes_workspace(path):
            return False
        names = {path, self._real(path)}
        if names & self._too_wide:
            return False
        self.paths |= {name for name in names if not within_any(name, system.FOLDERS)}
        return True

    def _add_programs(self, folder: str) -> None:
        """Show a folder of programs, the installation around it, and whatever its links lead to."""
        if folder in self._seen or not os.path.isdir(folder):
            return
        self._seen.add(folder)
        if within_any(folder, system.FOLDERS):
            if folder == "/usr/local/bin" and os.path.isdir("/usr/local/Cellar"):  # Homebrew on an Intel Mac
                self._hide_private("/usr/local")
            if within(folder, "/usr/local"):
                self._follow_links(folder)
            return
        if self._escapes_workspace(folder):
            self.linked[folder] = self._real(folder)
            return
        prefix, name = os.path.split(folder)
        if name == ".bin" and os.path.basename(prefix) == "node_modules":
            self._show(prefix)
        elif name in ("bin", "sbin", "shims", "condabin"):
            self._add_prefix(prefix)
        if not self._show(folder):
            self.paths |= {entry.path for entry in list_folder(folder) if is_program(entry.path)}
        if not os.path.isdir(f"{prefix}/Cellar"):  # thousands of links, none of which leaves it
            self._follow_links(folder)

    def _trees_around(self, path: str) -> set[str]:
        return self._workspaces.intersection((path, *parents(path)))

    def _in_workspace(self, folder: str) -> bool:
        return bool(self._trees_around(folder) or self._trees_around(self._real(folder)))

    def _escapes_workspace(self, path: str) -> bool:
        """Return whether a link in a workspace takes `path` out of that workspace."""
        return any(not within(self._real(path), self._real(tree)) for tree in self._trees_around(path))

    def _add_prefix(self, prefix: str) -> None:
        """Show an installation whole, less its private files. Of any other folder, show only the usual parts."""
        if prefix in self._seen or within_any(prefix, system.FOLDERS):
            return
        self._seen.add(prefix)
        if not ((_is_installation(prefix) or _is_python(prefix)) and self._show(prefix)):
            if prefix == f"{self._home}/.local":
                self.variables["PYTHONUSERBASE"] = prefix
            is_project = os.path.exists(f"{prefix}/.git") and not os.path.exists(f"{prefix}/pyvenv.cfg")
            for part in () if is_project or prefix == self._home else (*_PARTS, "pyvenv.cfg"):
                self._show(f"{prefix}/{part}")
            self._add_launched(prefix)
            return
        for root in {prefix, self._real(prefix)}:
            self._hide_private(root)
        manager = os.path.basename(prefix).lstrip(".")
        for name, variable in _ROOT_VARIABLES.items():
            if manager == name or self._launcher.get(variable) == prefix:
                self.variables[variable] = prefix
                if name in _VERSION_FILES and self._show(f"{self._home}/{_VERSION_FILES[name]}"):
                    self.version_files.append(_VERSION_FILES[name])

    def _add_launched(self, prefix: str) -> None:
        """Show what the shell scripts in a `bin` start, where logins or other projects' packages lie beside it."""
        if os.path.exists(f"{prefix}/install/managed-install.json"):  # pi's installer
            self._show(f"{prefix}/install")
            if self._show(f"{self._home}/{_PI_NODE}"):
                self._hide_private(self._real(f"{self._home}/{_PI_NODE}/current"))
                self.version_files.append(_PI_NODE)
        elif os.path.basename(prefix) == "pnpm" or self._launcher.get("PNPM_HOME") == prefix:  # from pnpm 11 on
            for path in (f"{prefix}/global", *(f"{store.path}/links" for store in list_folder(f"{prefix}/store"))):
                self._show(path)

    def _hide_private(self, root: str) -> None:
        self.hidden |= {f"{root}/{name}" for name in _PRIVATE if os.path.exists(f"{root}/{name}")}

    def _follow_links(self, folder: str) -> None:
        for entry in list_folder(folder):
            if entry.is_symlink() and is_program(entry.path):
                self._follow(entry.path)

    def _follow(self, link: str) -> None:
        """Show every stop on the way from a link to its program."""
        trusted = True
        for _ in range(8):
            if not os.path.islink(link):
                return
            trusted = trusted and not self._in_workspace(os.path.dirname(link))
            link = clean(os.path.join(os.path.dirname(link), os.readlink(link)))
            folder = os.path.dirname(link)
            if folder in self._seen or within_any(link, system.FOLDERS):
                continue
            if not trusted:
                prefix, name = os.path.split(folder)
                if name == "bin" and _is_python(prefix) and not self._in_workspace(prefix):
                    self._add_programs(folder)
            elif packages := node_modules_of(link):
                self._show(packages)
            elif os.path.basename(folder) in ("bin", "libexec"):
                self._add_prefix(os.path.dirname(folder))
                self._add_programs(folder)
            elif _is_installation(folder):
                self._add_prefix(folder)
            else:
                self._show(link)

    def _add_variables(self) -> None:
        """Pass on the variables that name installations or certificates, and show what they name."""
        for name in (*_PREFIX_VARIABLES, *_PATH_VARIABLES):
            for path in self._pass_on(name):
                if name in _PREFIX_VARIABLES:
                    self._add_prefix(path)
                else:
                    self._show(path)

    def _add_build_variables(self) -> None:
        """Pass on the compilers' search paths, and show the headers and libraries there.

        A folder in a workspace is the job's own to build, and the user's must not stand in for it. Nor is any other
        project's folder shown: it may hold a `.env`, or be the checkout that this job must not see.
        """
        for name in BUILD_VARIABLES:
            for path in self._pass_on(name):
                if self._in_workspace(path) or self._touches_a_project(self._real(path)):
                    continue
                if name == "CMAKE_PREFIX_PATH":
                    self._add_prefix(path)
                elif self._show(path) and (described := _PKG_CONFIG.fullmatch(path)):
                    self._add_prefix(described[1])

    def _touches_a_project(self, folder: str) -> bool:
        """Return whether a folder is in a repository, or holds one. A home that is a repository does not count."""
        if within_any(folder, system.FOLDERS):
            return False
        near = {folder, *parents(folder), *(entry.path for entry in list_folder(folder))} - self._too_wide
        return any(os.path.exists(f"{each}/.git") for each in near)

    def _pass_on(self, name: str) -> list[str]:
        """Pass on a variable's absolute paths, and return them. One that leaves a workspace goes by its real path."""
        paths = [clean(path) for path in self._launcher.get(name, "").split(os.pathsep) if os.path.isabs(path)]
        self.linked |= {path: self._real(path) for path in paths if self._escapes_workspace(path)}
        if paths:
            self.variables[name] = os.pathsep.join(self.linked.get(path, path) for path in paths)
        return paths

    def _add_rustup(self, folders: Sequence[str]) -> None:
        """Show rustup's toolchains. CARGO_HOME is not passed: it holds logins, and cargo needs to write there."""
        for folder in (folder for folder in folders if os.path.exists(f"{folder}/rustup")):
            beside = clean(f"{folder}/../../.rustup")
            for home in (self._launcher.get("RUSTUP_HOME", ""), f"{self._home}/.rustup", beside):
                if os.path.isabs(home) and self._show(clean(home)):
                    self.variables["RUSTUP_HOME"] = home
                    return

    def _add_uv(self, folders: Sequence[str]) -> None:
        """Show uv's Pythons one by one, so that uv can install another beside them."""
        data = self._launcher.get("XDG_DATA_HOME") or f"{self._home}/.local/share"
        store = clean(self._launcher.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python")
        if os.path.isdir(store) and any(os.path.exists(f"{folder}/uv") for folder in folders):
            self.variables["UV_PYTHON_INSTALL_DIR"] = store
            for entry in list_folder(store):
                if not entry.name.startswith("."):
                    self._show(entry.path)

    def _add_own(self) -> list[str]:
        """Show fleet's package and its Python, from which jobs run helper programs, and return their paths."""
        self._show(PACKAGE)
        self._add_prefix(clean(sys.base_prefix))
        programs = clean(os.path.dirname(sys.executable))
        for folder in (programs, self._real(programs), os.path.dirname(PYTHON)):
            self._add_programs(folder)
        roots = (PACKAGE, clean(sys.prefix), clean(sys.base_prefix))
        return sorted(path for path in self.paths if within_any(path, roots))


def node_modules_of(path: str) -> str | None:
    """Return the outermost node_modules folder above a path. It has all the packages that a program there needs."""
    above, found, _ = path.partition("/node_modules/")
    return f"{above}/node_modules" if found else None


def _is_installation(folder: str) -> bool:
    if os.path.exists(f"{folder}/pyvenv.cfg") and os.path.exists(f"{folder}/.git"):
        return False  # a project that is its own virtual environment
    return any(all(os.access(f"{folder}/{name}", os.F_OK) for name in row) for row in _MARKS)


def _is_python(prefix: str) -> bool:
    libraries = (entry.path for entry in list_folder(f"{prefix}/lib") if entry.name.startswith(("python", "pypy")))
    return any(os.path.exists(f"{library}/os.py") for library in libraries)
