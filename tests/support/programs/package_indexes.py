"""Two tiny packages, `one` and `two`, in static indexes for pip, npm, cargo and Maven. Those in `locked` need a token."""

import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

BASE = "https://allowed.test"


def write(path: Path, data: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())


def tarball(top: str, files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def for_pip(www: Path, _base: str, name: str) -> None:
    """As source, so that pip keeps the wheel that it builds."""
    wheel, info = io.BytesIO(), f"{name}-1.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{name}.py", f"print('{name}')")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    built = f"{name}-1-py3-none-any.whl"
    files = {
        "pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']",
        "backend.py": f"def build_wheel(to, *_, **__):\n open(to + '/{built}', 'wb').write({wheel.getvalue()})\n"
        f" return '{built}'",
    }
    write(www / f"files/{name}-1.tar.gz", tarball(f"{name}-1", files))
    write(
        www / f"simple/{name}/index.html", f'<!DOCTYPE html><a href="../../files/{name}-1.tar.gz">{name}-1.tar.gz</a>'
    )


def for_npm(www: Path, base: str, name: str) -> None:
    package = {"name": name, "version": "1.0.0"}
    packed = tarball("package", {"package.json": json.dumps(package), "index.js": f"console.log('{name}')"})
    write(www / f"files/{name}.tgz", packed)
    package["dist"] = {"tarball": f"{base}/files/{name}.tgz", "shasum": hashlib.sha1(packed).hexdigest()}
    write(www / f"npm/{name}", json.dumps({"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package}}))


def for_cargo(www: Path, base: str, name: str) -> None:
    manifest = f"[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'"
    packed = tarball(f"{name}-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": f'pub const NAME: &str = "{name}";'})
    write(www / f"files/{name}.crate", packed)
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(packed).hexdigest()}
    write(www / f"cargo/3/{name[0]}/{name}", json.dumps(entry))
    write(www / "cargo/config.json", json.dumps({"dl": base + "/files/{crate}.crate"}))


def for_maven(www: Path, _base: str, name: str) -> None:
    names = f"<groupId>lab</groupId><artifactId>{name}</artifactId><version>1</version>"
    project = f"<project><modelVersion>4.0.0</modelVersion>{names}<packaging>pom</packaging></project>"
    write(www / f"maven/lab/{name}/1/{name}-1.pom", project)


def publish(www: Path) -> None:
    for name in ["one", "two"]:
        for add in [for_pip, for_npm, for_cargo, for_maven]:
            add(www, BASE, name)
            add(www / "locked", f"{BASE}/locked", name)
