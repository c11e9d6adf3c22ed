"""Real transfers, with the store in a directory and in SeaweedFS, through a relay that counts."""

import os
import pty
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest

from benchmarks.seaweed import BUCKET, seaweed
from gpubroker import BrokerError, Client
from gpubroker.protocol.files import PIECE_BYTES
from tests.running.conftest import Site
from tests.support.files import digest, read_tree, unzipped, write_tree
from tests.support.relay import Relay
from tests.support.stack import GPUBROKER, Up, clean_environment, descendants, eventually, gpubroker

SIZE = 8 * PIECE_BYTES
IN_S3 = [pytest.param(name, marks=pytest.mark.slow) for name in ("s3", "s3 through the broker")]


@pytest.fixture(scope="module")
def s3():
    with seaweed() as service:
        yield service


@pytest.fixture(scope="module", params=["directory", *IN_S3])
def broker(request, tmp_path_factory):
    """`front` is the relay to the web server, and `wire` the one that a client's bytes cross."""
    with ExitStack() as undo:
        if request.param == "directory":
            up = request.getfixturevalue("running_stack")
            up.s3 = None
        else:
            s3 = request.getfixturevalue("s3")
            to_s3 = undo.enter_context(Relay(s3.endpoint))
            location = s3.location(prefix := request.param.replace(" ", "-"))
            location = location.replace(s3.endpoint, to_s3.url)
            location += "&direct=false" * (request.param != "s3")
            up = Up(tmp_path_factory.mktemp("s3"), GPUBROKER_FILE_STORE=location)
            up.s3, up.to_s3, up.prefix = s3, to_s3, prefix
            undo.enter_context(up)
        up.front = undo.enter_context(Relay(up.url))
        up.wire = up.to_s3 if request.param == "s3" else up.front
        yield up


@pytest.fixture
def client(broker):
    with Client(broker.front.url, broker.token) as client:
        yield client


@pytest.fixture
def site(broker, node_directory):
    broker.clear()
    made = Site(broker, *node_directory)
    with made.client:
        yield made


def moved(relay, step):
    before = relay.passed
    step()
    return relay.passed - before


def give_up_half_way(stage, done, total):
    if stage != "Reading" and done >= total / 2:
        raise KeyboardInterrupt


def replace_object(broker, wanted, data):
    """Behind the broker's back."""
    if not broker.s3:
        next((broker.data_dir / "files").rglob(f"{wanted}*")).write_bytes(data)
        return
    [key] = [key for key in keys_in(broker) if wanted in key]
    broker.s3.s3.put_object(Bucket=BUCKET, Key=key, Body=data)


def keys_in(broker):
    if not broker.s3:
        return [f"{each}" for each in (broker.data_dir / "files").rglob("*")]
    listing = broker.s3.s3.list_objects_v2(Bucket=BUCKET, Prefix=f"{broker.prefix}/")
    return [each["Key"] for each in listing["Contents"]]


def test_a_tree_goes_to_a_job_and_comes_back_the_same(broker, client, site, tmp_path):
    sizes = (0, 3, 1 << 20, PIECE_BYTES, PIECE_BYTES + 1)
    tree = {f"d/{size}": os.urandom(size) for size in sizes}
    tree |= {f"many/{n}": b"%d" % n for n in range(300)}
    tree |= {"zeros": bytes(3 * PIECE_BYTES), "é [1]*\n$(x)": b"odd", "run": b"#!/bin/sh\n"}
    (write_tree(tmp_path / "in", tree) / "run").chmod(0o755)
    site.agent()
    job, _ = site.run("./run", upload=client.upload(tmp_path / "in"), outputs=["*"])
    assert job.state == "succeeded"
    client.fetch(job.id, tmp_path / "out")
    assert read_tree(tmp_path / "out") == unzipped(broker.get(f"jobs/{job.id}/outputs")) == tree
    assert os.access(tmp_path / "out/run", os.X_OK)


def test_an_upload_resumes_and_nothing_is_sent_twice(broker, client, tmp_path):
    write_tree(tmp_path, {"data": os.urandom(2 * SIZE), "train.py": "1"})
    before = broker.front.passed
    with pytest.raises(KeyboardInterrupt):
        client.upload(tmp_path, progress=give_up_half_way)
    broker.wire.cut_after = broker.wire.passed + 1_000_000
    assert PIECE_BYTES < moved(broker.wire, lambda: client.upload(tmp_path)) < 1.5 * SIZE
    assert broker.wire.cut_after > broker.wire.passed  # the cut came, and was ridden out
    (tmp_path / "train.py").write_text("2")
    assert moved(broker.wire, lambda: client.upload(tmp_path)) < 200_000
    assert (broker.front.passed - before < 200_000) == (broker.wire is not broker.front)


def test_a_fetch_resumes_and_shows_no_file_until_it_is_whole(broker, client, site, tmp_path):
    site.agent()
    job, log = site.run(f"head -c {2 * SIZE} /dev/urandom | tee out | sha256sum", outputs=["out"])
    with pytest.raises(KeyboardInterrupt):
        client.fetch(job.id, tmp_path, progress=give_up_half_way)
    assert not (tmp_path / "out").exists()
    broker.wire.cut_after = broker.wire.passed + 1_000_000
    assert PIECE_BYTES < moved(broker.wire, lambda: client.fetch(job.id, tmp_path)) < 1.5 * SIZE
    assert {name: digest(data) for name, data in read_tree(tmp_path).items()} == {"out": log[:64]}


def test_damage_in_the_store_is_caught_and_deleting_reaches_it(broker, client, site, tmp_path):
    site.agent()
    job, _ = site.run(f"printf {(text := f'{random.random():.9f}')} >out", outputs=["out"])
    replace_object(broker, piece := digest(text.encode()), b"x" * len(text))
    with pytest.raises(BrokerError, match="'out' is damaged"):
        client.fetch(job.id, tmp_path)
    assert not (tmp_path / "out").exists()
    client.delete_files(next(client.files(job=job.id)).id)
    eventually(lambda: piece not in f"{keys_in(broker)}")


def test_eight_uploads_at_once_leave_the_servers_memory_flat(broker, tmp_path):
    def private_bytes():
        found = {}
        for pid in descendants(broker.process.pid):
            with suppress(psutil.Error):
                memory = psutil.Process(pid).memory_info()
                found[pid] = memory.rss - memory.shared
        return found

    def upload(number):
        with Client(broker.url, broker.token) as client:
            return client.upload(tmp_path / f"{number}")

    write_tree(tmp_path, {f"{n}": random.randbytes(1_000_003) * 60 for n in range(8)})
    before, growth = private_bytes(), 0
    with ThreadPoolExecutor(8) as pool:
        uploads = [pool.submit(upload, number) for number in range(8)]
        while not all(each.done() for each in uploads):
            growth = max(growth, *(n - before.get(pid, 0) for pid, n in private_bytes().items()))
    assert len({each.result() for each in uploads}) == 8
    assert growth < 100 << 20
    for each in broker.listed("files?kind=upload&limit=8"):
        broker.delete(f"files/{each['id']}")


@pytest.mark.parametrize("broker", ["directory"], indirect=True)
def test_a_node_caches_inputs_within_its_bound(broker, client, site, tmp_path):
    write_tree(tmp_path, {name: os.urandom(3 * PIECE_BYTES) for name in "ab"})
    uploads = {name: client.upload(tmp_path / name) for name in "ab"}
    site.agent("--cache-size=40MiB", url=broker.front.url)

    def fetched(name):
        before = broker.front.passed
        log = site.run(f"sha256sum {name}; echo changed >{name}", upload=uploads[name])[1]
        assert log[:64] == digest((tmp_path / name).read_bytes())
        return (broker.front.passed - before) // PIECE_BYTES

    assert [fetched(name) for name in "aabb"] == [3, 0, 3, 0]
    cached = sorted(site.directory.glob("*/cache/*"), key=os.path.getmtime)
    assert sum(each.stat().st_size for each in cached) == 40 << 20
    cached[-1].write_bytes(bytes(PIECE_BYTES))
    assert fetched("b") == 1


@pytest.mark.parametrize("broker", ["directory"], indirect=True)
def test_a_terminal_gets_a_progress_bar(broker, tmp_path):
    (tmp_path / "data").write_bytes(os.urandom(SIZE))
    broker.front.cut_after = broker.front.passed + PIECE_BYTES
    env = clean_environment(**broker.env | {"GPUBROKER_URL": broker.front.url, "TERM": "xterm"})
    (screen, terminal), shown = pty.openpty(), b""
    eager = (
        "import gpubroker.cli.progress as p; p._QUIET_S = 0; from gpubroker.cli import main; main()"
    )
    command = [GPUBROKER[0], "-c", eager, "files", "upload", tmp_path / "data"]
    with subprocess.Popen(command, env=env, stderr=terminal, stdout=subprocess.PIPE) as process:
        os.close(terminal)
        with suppress(OSError), os.fdopen(screen, "rb", 0) as output:
            while data := output.read(4096):
                shown += data
        assert len(process.stdout.read()) == 65
    assert b"Sending" in shown
    assert b"64.0/64.0 MiB" in shown


@pytest.mark.parametrize("broker", IN_S3[:1], indirect=True)
class TestWithS3:
    def test_results_wait_on_the_node_while_the_store_is_down(self, broker, client, site, tmp_path):
        site.agent()
        broker.to_s3.is_down = True
        try:
            job, _ = site.run("echo kept >out", outputs=["out"])
        finally:
            broker.to_s3.is_down = False
        assert (job.state, "file store failed" in job.holding) == ("succeeded", True)
        eventually(lambda: not client.job(job.id).holding)
        assert client.fetch(job.id, tmp_path)[0].read_text() == "kept\n"

    def test_a_backup_of_it_restores_into_a_directory(self, broker, site, tmp_path):
        site.agent()
        job, _ = site.run("echo saved >out", outputs=["out"])
        for each in broker.listed("files"):
            if each["job"] != job.id:
                broker.delete(f"files/{each['id']}")
        gpubroker("backup", tmp_path / "backup", "--data-dir", broker.data_dir)
        with Up(tmp_path / "new", flags=[f"--restore={tmp_path / 'backup'}"]) as new:
            assert unzipped(new.get(f"jobs/{job.id}/outputs")) == {"out": b"saved\n"}
