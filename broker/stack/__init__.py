"""Runs the whole product on one machine, or one of its processes anywhere."""

import os
from pathlib import Path

_DATA_HOME = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
DEFAULT_DATA_DIR = Path(_DATA_HOME) / "gpubroker"
DEFAULT_WEB_THREADS = 16
