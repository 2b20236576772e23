"""Writing files so that a kill leaves the old version or the new one."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def write_atomically(path: Path, content: str | bytes, mode: int | None = None) -> None:
    """Without a `mode`, a file that is replaced keeps its permissions."""
    from boltons.fileutils import atomic_save  # here, since a card's machine may lack it

    path.parent.mkdir(parents=True, exist_ok=True)
    draft = f".{path.name}.{os.getpid()}"
    with atomic_save(str(path), part_file=draft, overwrite_part=True, file_perms=mode) as file:
        file.write(content.encode() if isinstance(content, str) else content)
