"""Files that only their owner may read."""

import os
import secrets
from pathlib import Path


def write_private(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.unlink(missing_ok=True)
    draft.touch(0o600, exist_ok=False)
    draft.write_text(text)
    draft.replace(path)


def kept_secret(path: Path) -> str:
    """Generated on first use."""
    if not path.exists():
        write_private(path, secrets.token_urlsafe(48) + "\n")
        with path.open() as file:
            os.fsync(file)  # a power cut must not lose what others now expect of us
    return path.read_text().strip()
