"""Tests share one real PostgreSQL and Redis, which start when the first test needs them."""

import logging
import os
import shutil
import signal
import tempfile
from pathlib import Path

import django
import pytest
from django.core.management import call_command
from django.db import connection

from broker.stack.servers import Postgres, RedisServer

_HOME = Path(tempfile.mkdtemp(prefix="gpubroker-tests-", dir="/tmp"))
_HOME.chmod(0o711)
(_HOME / "logs").mkdir()
(_HOME / "sockets").mkdir(0o711)
_POSTGRES = Postgres(_HOME, _HOME / "sockets", "fsync=off")
_REDIS = RedisServer(_HOME, _HOME / "sockets")

for _name in [name for name in os.environ if name.startswith("GPUBROKER_") and "CACHE" not in name]:
    del os.environ[_name]
os.environ.update(
    DJANGO_SETTINGS_MODULE="broker.settings",
    DATABASE_URL=_POSTGRES.url,
    REDIS_URL=_REDIS.url,
    GPUBROKER_SECRET_KEY="only-for-tests",
    GPUBROKER_FILE_STORE=f"{_HOME}/files",
    XDG_CONFIG_HOME=f"{_HOME}/config",
)
django.setup()
logging.getLogger("httpx").setLevel(logging.WARNING)  # it would bury a failure's output
pytest.register_assert_rewrite("tests.support")


def pytest_unconfigure():
    shutil.rmtree(_HOME)


@pytest.fixture(scope="session")
def servers():
    postgres, redis = _POSTGRES.start(), _REDIS.start()
    call_command("migrate", verbosity=0)
    yield
    connection.close()
    redis.stop()
    postgres.stop()


@pytest.fixture
def api(servers):
    """The administrator of an empty broker that runs in this process, with no worker."""
    from tests.support.api import fresh_broker

    return fresh_broker()


@pytest.fixture(scope="session")
def running_stack(tmp_path_factory):
    from tests.support.stack import Up

    with Up(tmp_path_factory.mktemp("stack")) as up:
        yield up


@pytest.fixture
def live(running_stack):
    """`gpubroker up`, with its real worker. Earlier tests' sites are offline."""
    running_stack.clear()
    return running_stack


@pytest.fixture
def node_directory():
    """A directory that jobs' accounts can enter, and a list of processes to end afterwards."""
    directory, processes = Path(tempfile.mkdtemp(prefix="gpubroker-node-", dir="/tmp")), []
    directory.chmod(0o755)
    yield directory, processes
    for process in processes:
        process.send_signal(signal.SIGCONT)
        process.terminate()
        process.wait(60)
    shutil.rmtree(directory)
