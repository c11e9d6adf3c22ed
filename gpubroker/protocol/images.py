"""Which container runtimes can run an image."""

import re

from gpubroker.errors import InvalidInput, quoted
from gpubroker.hardware.report import RUNTIMES

_IN_A_REGISTRY = re.compile(r"(docker://)?[a-z0-9][\w.:@/-]*", re.ASCII)
_FOR_APPTAINER = re.compile(r"/.+|(oras|library)://[\w.:@/-]+|[^-].*\.sif", re.ASCII)


def runtimes_for(image: str) -> tuple[str, ...]:
    if _FOR_APPTAINER.fullmatch(image):
        return ("apptainer",)
    if _IN_A_REGISTRY.fullmatch(image) and ":/" not in image.removeprefix("docker://"):
        return RUNTIMES
    raise InvalidInput(
        f"{quoted(image)} is not an image such as 'pytorch/pytorch:latest' or '/shared/my.sif'",
        "image",
    )
