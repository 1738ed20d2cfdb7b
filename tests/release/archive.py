"""A folder that a release has worked in, as one TOML file that can be unpacked at any path.

The release stores absolute paths, and a digest of the fleet's path. The file has placeholders for those. Git's objects
are written out as text, so that commits and their trailers can be read in a diff.
"""

import base64
import hashlib
import json
import os
import re
import stat
import tomllib
import zlib
from pathlib import Path

_OBJECT = re.compile(r"(.*/objects)/([0-9a-f]{2})/([0-9a-f]{38})")
_USUAL_MODES = {"folders": 0o755, "files": 0o644, "binaries": 0o644, "reserves": 0o644}


def pack(top, root):
    """Return the TOML text of all that is in `top`. `root` is the fleet's folder, below it."""
    tables = {name: {} for name in ("files", "objects", "binaries", "reserves", "copies", "hard_links", "modes")}
    folders, by_inode, by_content = [], {}, {}
    for path in sorted(top.rglob("*")):
        name, status = str(path.relative_to(top)), path.lstat()
        if path.is_dir():
            table = "folders"
            folders += [] if any(path.iterdir()) else [name]
        elif _OBJECT.fullmatch(name):
            tables["objects"][name] = _object_as_text(zlib.decompress(path.read_bytes()))
            continue
        elif (first := by_inode.setdefault(status.st_ino, name)) != name:
            tables["hard_links"][name] = first
            continue
        else:
            assert stat.S_ISREG(status.st_mode) and path.suffix != ".pack", f"{path} cannot be packed"
            table, value = _stored(path)
            if status.st_size > 200 and (first := by_content.setdefault(path.read_bytes(), name)) != name:
                tables["copies"][name] = first
            else:
                tables[table][name] = value
        if (mode := stat.S_IMODE(status.st_mode)) != _USUAL_MODES[table]:
            tables["modes"][name] = f"{mode:o}"
    lines = [f"root = {_toml(str(root.relative_to(top)))}", f"empty_folders = {json.dumps(folders, indent=2)}"]
    for table, entries in tables.items():
        lines += ["", f"[{table}]", *(f"{json.dumps(name)} = {_toml(value)}" for name, value in entries.items())]
    return with_placeholders("\n".join(lines) + "\n", top, root)


def unpack(file, top):
    """Make in `top` what the release would have left there, and return the fleet's folder."""
    text = file.read_text()
    root = top / tomllib.loads(text)["root"]
    text = without_placeholders(text, top, root)
    for name, content in tomllib.loads(text)["objects"].items():  # a blob that holds a path has another id here
        _, fan, rest = _OBJECT.fullmatch(name).groups()
        if str(top) in content:
            id = hashlib.sha1(_object_from_text(content)).hexdigest()
            text = text.replace(fan + rest, id).replace(f"{fan}/{rest}", f"{id[:2]}/{id[2:]}")
    tables = tomllib.loads(text)
    contents = {
        **{name: content.encode() for name, content in tables["files"].items()},
        **{name: zlib.compress(_object_from_text(content)) for name, content in tables["objects"].items()},
        **{name: base64.b64decode(content) for name, content in tables["binaries"].items()},
        **{name: os.urandom(size) for name, size in tables["reserves"].items()},
    }
    contents |= {name: contents[first] for name, first in tables["copies"].items()}
    for name in (*tables["empty_folders"], *(Path(name).parent for name in (*contents, *tables["hard_links"]))):
        (top / name).mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (top / name).write_bytes(content)
    for name, first in tables["hard_links"].items():
        os.link(top / first, top / name)
    for name, mode in tables["modes"].items():
        (top / name).chmod(int(mode, 8))
    return root


def with_placeholders(text, top, root):
    for placeholder, value in _places(top, root).items():
        text = text.replace(value, placeholder)
    return text


def without_placeholders(text, top, root):
    for placeholder, value in _places(top, root).items():
        text = text.replace(placeholder, value)
    return text


def _places(top, root):
    """By the release's own rules, and not by today's code, in which a change to them must show."""
    digest = hashlib.sha256(json.dumps([str(root)]).encode()).hexdigest()[:16]
    return {"@TOP@": str(top), "@ROOT_DIGEST@": digest, "@RUNTIME@": f"/tmp/fleet-{os.getuid()}"}


def _stored(path):
    """Return the table that a file belongs in, and its value there."""
    content = path.read_bytes()
    if path.name == "reserve":  # random bytes that keep room on the disk
        return "reserves", len(content)
    if b"\0" in content:  # git's indexes
        return "binaries", base64.b64encode(content).decode()
    return "files", content.decode()


def _object_as_text(raw):
    """Return an object's type on a line, and then its content. A tree has a line for each entry."""
    header, _, content = raw.partition(b"\0")
    kind = header.split()[0].decode()
    if kind != "tree":
        return f"{kind}\n{content.decode()}"
    entries = re.findall(rb"([^\0]+)\0(.{20})", content, re.DOTALL)
    return "tree\n" + "".join(f"{id.hex()} {mode_and_name.decode()}\n" for mode_and_name, id in entries)


def _object_from_text(text):
    kind, _, body = text.partition("\n")
    content = body.encode()
    if kind == "tree":
        content = b"".join(line[41:].encode() + b"\0" + bytes.fromhex(line[:40]) for line in body.splitlines())
    return f"{kind} {len(content)}\0".encode() + content


def _toml(value):
    """Text goes in as it is, where TOML allows that."""
    if not isinstance(value, str) or "'''" in value or not value.replace("\n", "").replace("\t", "").isprintable():
        return json.dumps(value, ensure_ascii=False)
    return f"'''\n{value}'''" if "\n" in value or "'" in value else f"'{value}'"
