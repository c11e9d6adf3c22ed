"""Files that only their owner may read."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile


def write_private(path: Path, text: str, *, durably: bool = False) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.unlink(missing_ok=True)
    draft.touch(0o600, exist_ok=False)
    with draft.open("w") as file:
        file.write(text)
        if durably:
            file.flush()
            os.fsync(file)
    draft.replace(path)


def kept_secret(path: Path) -> str:
    """Generated on first use. Processes that race to do so all get the same one."""
    if not is_there(path):
        with NamedTemporaryFile("w", dir=path.parent, prefix=".") as draft:
            print(secrets.token_urlsafe(48), file=draft, flush=True)
            os.fsync(draft)  # a power cut must not lose what others will expect of us
            with suppress(FileExistsError):
                path.hardlink_to(draft.name)
    return path.read_text().strip()


def is_there(path: Path) -> bool:
    """`Path.exists` takes a failing disk or mount for an absent file. This raises."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True
