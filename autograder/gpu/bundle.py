"""A compiled kernel that runs without the compiler: a cubin and its launch plans."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from autograder.core.launch_plan import LaunchPlan

VERSION = 2  # the first had one launch and no workspace
MAX_BYTES = 64 * 2**20


class BadFile(ValueError):
    """A file that is not what its name says, or is of another version."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


@dataclass(frozen=True)
class Bundle:
    arch: str
    plan: LaunchPlan = field(repr=False)
    cubin: bytes = field(repr=False)
    later: tuple[LaunchPlan, ...] = field(default=(), repr=False)  # the launches after `plan`

    @property
    def plans(self) -> tuple[LaunchPlan, ...]:
        return self.plan, *self.later

    @classmethod
    def of(cls, assembly: Any) -> "Bundle":
        return cls(assembly.arch, assembly.plan, assembly.cubin, assembly.later)

    def to_bytes(self) -> bytes:
        plan, *later = map(asdict, self.plans)
        manifest = {"arch": self.arch, "plan": plan, "later": later}
        return pack("bundle", manifest, {"kernel.cubin": self.cubin})

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "The data") -> "Bundle":
        manifest, files = unpack("bundle", data, name)
        try:
            plan, *later = map(LaunchPlan.from_json, [manifest["plan"], *manifest.get("later", ())])
            return cls(manifest["arch"], plan, files["kernel.cubin"], tuple(later))
        except (KeyError, TypeError) as error:
            raise BadFile(f"{name} is a damaged bundle ({error!r}).") from None

    def save(self, path: str | Path) -> None:
        Path(path).write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: str | Path) -> "Bundle":
        return cls.from_bytes(Path(path).read_bytes(), str(path))


def pack(kind: str, manifest: dict[str, Any], files: dict[str, bytes]) -> bytes:
    """A zip archive with a versioned manifest. The same content gives the same bytes."""
    text = json.dumps({"format": kind, "version": VERSION, **manifest})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {"manifest.json": text.encode(), **files}.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def unpack(kind: str, data: bytes, name: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES // 2**20} MiB")
            files = {entry: archive.read(entry) for entry in archive.namelist()}
        manifest = json.loads(files.pop("manifest.json"))
        found, version = manifest["format"], manifest["version"]
    except Exception as error:  # zipfile and zlib have many ways to say "damaged"
        raise BadFile(f"{name} is not a {kind}: {error}.") from None
    if found != kind:
        raise BadFile(f"{name} is a {found}, not a {kind}.")
    if version not in range(1, VERSION + 1):
        raise BadFile(f"{name} is a version {version} {kind}; this reads up to {VERSION}.")
    return manifest, files
