"""Installs PostgreSQL and Redis from conda-forge, once for all of a user's stacks."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

lazy import rattler

from gpubroker.errors import Refusal

POSTGRES_MAJOR = 17
_PACKAGES = [f"postgresql {POSTGRES_MAJOR}.*", "redis-server >=7"]


def programs_dir() -> Path:
    """The directory that holds `postgres`, `initdb` and `redis-server`."""
    return installed(f"postgresql-{POSTGRES_MAJOR}", _PACKAGES, "PostgreSQL and Redis")


def installed(name: str, packages: list[str], title: str) -> Path:
    """The directory that holds the packages' programs."""
    cache = _cache_dir()
    prefix, done = cache / name, cache / f"installed-{name.removeprefix('postgresql-')}"
    if not (done.exists() and prefix.exists()):
        umask = os.umask(0o022)  # PostgreSQL may run under another account
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not (done.exists() and prefix.exists()):
                    print(f"Installing {title} from conda-forge into {cache}", file=sys.stderr)
                    asyncio.run(_install(packages, prefix, cache))
                    done.touch()
        finally:
            os.umask(umask)
    return prefix / "bin"


def _cache_dir() -> Path:
    if chosen := os.environ.get("GPUBROKER_CACHE_DIR"):
        return Path(chosen).absolute()
    if os.geteuid() == 0:
        return Path("/var/cache/gpubroker")  # root's home is closed to the database's account
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpubroker"


async def _install(packages: list[str], prefix: Path, cache: Path) -> None:
    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise Refusal(
            f"could not install from conda-forge: {error}\n"
            "To use servers of your own, set DATABASE_URL and REDIS_URL."
        ) from None
