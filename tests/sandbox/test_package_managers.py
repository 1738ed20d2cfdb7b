"""Real package managers on an overlay, whose lower layer's folders cannot be renamed."""

import io
import shutil
import subprocess
import tarfile
import zipfile

from fleet.sandbox.rights import Mount

INSTALL = """npm install ./kept-1.tgz ./gone-1.tgz
uv venv -p /usr/bin/python3; uv pip install kept-1-*.whl gone-1-*.whl"""
CHANGE = """npm install ./kept-2.tgz ./added-1.tgz; npm remove gone
uv pip install kept-2-*.whl added-1-*.whl; uv pip uninstall gone"""
LIST = "grep -r . node_modules/*/lib .venv/lib/*/site-packages/*/lib -h | xargs"
SETTINGS = "export UV_OFFLINE=1 npm_config_offline=true npm_config_audit=false npm_config_update_notifier=false"


def pack(folder, name, version):
    own, about = {"lib/version": f"{name}{version}\n"}, f"{name}-{version}.dist-info"
    with tarfile.open(folder / f"{name}-{version}.tgz", "w:gz") as tar:
        for path, text in {**own, "package.json": f'{{"name": "{name}", "version": "{version}.0.0"}}'}.items():
            (member := tarfile.TarInfo(f"package/{path}")).size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    files = {f"{name}/{path}": text for path, text in own.items()}
    files[f"{about}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files[f"{about}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{about}/RECORD"))
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


def test_npm_and_uv_install_upgrade_and_remove_and_the_lower_layer_stays(anyone):
    lower, upper = anyone.file("lower/package.json", "{}").parent, anyone.file("upper/tracked").parent
    for package in (("kept", 1), ("kept", 2), ("gone", 1), ("added", 1)):
        pack(lower, *package)
    anyone.on_path(*(shutil.which(tool).rpartition("/")[0] for tool in ("npm", "node", "uv")))

    def run(script, mount):
        return anyone.output(["sh", "-ec", f"{SETTINGS}\n({script}) >&2\n{LIST}"], cwd="/project", mounts=(mount,))

    assert run(INSTALL, Mount(str(lower), "/project", True)) == "gone1 kept1 gone1 kept1"
    assert run(CHANGE, Mount(str(upper), "/project", True, str(lower))) == "added1 kept2 added1 kept2"
    assert subprocess.check_output(LIST, shell=True, cwd=lower, text=True) == "gone1 kept1 gone1 kept1\n"
