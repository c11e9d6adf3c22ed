"""File sets as the HTTP API takes and gives them."""

import hashlib
import io
import zipfile
from pathlib import Path


def archive(name, data=b"x", mode=0o100644):
    buffer, member = io.BytesIO(), zipfile.ZipInfo(name)
    member.external_attr = mode << 16
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr(member, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as file:
        return {name: file.read(name) for name in file.namelist()}


def digest(data):
    return hashlib.sha256(data).hexdigest()


def manifest(files):
    """With a piece for each file."""
    return {
        "files": [{"path": name, "size": len(data)} for name, data in files.items()],
        "pieces": [{"digest": digest(data), "size": len(data)} for data in files.values() if data],
    }


def piece_path(link):
    return link["url"].removeprefix("/api/v1/")


def store(caller, files, address="files", query=""):
    """Offer, send and confirm a set. Returns the last answer."""
    transfer = caller.post(f"{address}?{query}", manifest(files))
    by_digest = {digest(data): data for data in files.values()}
    for link in transfer["missing"]:
        caller.put(piece_path(link), by_digest[link["digest"]])
    return caller.post(f"{address}/{transfer['id']}/confirm")


def attempt_path(assignment):
    return f"sites/{assignment['site']}/attempts/{assignment['attempt']}"


def store_results(executor, assignment, files, kind="outputs"):
    return store(executor, files, f"{attempt_path(assignment)}/files", f"kind={kind}")


def write_tree(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return root


def read_tree(root):
    found = (each for each in Path(root).rglob("*") if each.is_file())
    return {f"{each.relative_to(root)}": each.read_bytes() for each in found}
