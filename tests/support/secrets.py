from contextlib import suppress

import psutil


def traces_of(text, *directories):
    """The command lines, and the files under these directories, that hold the text."""
    lines = (" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
    found = [line for line in lines if text in line]
    for file in (each for directory in directories for each in directory.rglob("*")):
        with suppress(FileNotFoundError):
            if file.is_file() and text.encode() in file.read_bytes():
                found.append(file)
    return found
