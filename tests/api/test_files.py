"""File sets over HTTP: sending, limits, the quota, deleting and retention."""

import os
from pathlib import Path

import pytest
from django.conf import settings

from broker import housekeeping
from gpubroker.errors import InvalidInput
from jobs.api import transfers
from jobs.files import retention, zips
from jobs.files.store import DirectoryStore, store_at
from jobs.models import Piece, Project
from tests.support.api import InProcess, pass_time
from tests.support.files import (
    archive,
    attempt_path,
    digest,
    manifest,
    piece_path,
    store,
    store_results,
    unzipped,
)
from tests.support.hardware import T4

KIB, DAY = 1024, 86_400


def objects():
    return Path(settings.FILE_STORE, f"{Project.objects.get(name='default').pk}")


def count(directory):
    return sum(each.is_file() for each in directory.rglob("*"))


def running(api, **job):
    api.site(nodes={"a": [T4]}, lease_s=999 * DAY)
    placed = api.place(gpu={}, **job)
    api.tell(placed, "running")
    return placed


class TestSending:
    def test_only_missing_pieces_are_asked_for(self, api):
        files = {"a": b"one", "b": b"two"}
        first, second = api.post("files", manifest(files))["missing"]
        InProcess(None).put(piece_path(first), b"one")
        again = api.post("files", manifest(files))
        assert [link["digest"] for link in again["missing"]] == [second["digest"]]
        assert api.refusal("jobs", {"command": ["true"], "upload": again["upload"]})
        assert store(api, files)["is_stored"]
        assert api.post("files", manifest({"renamed": b"two"}))["is_stored"]

    def test_a_digest_gives_no_hold_on_another_projects_bytes(self, api):
        store(api.user("ada", "vision"), {"a": b"private"})
        assert api.user("bo", "speech").post("files", manifest({"a": b"private"}))["missing"]

    def test_an_uploads_id_gives_a_teammate_no_hold_on_it(self, api):
        upload = store(api, {"a": b"private"})["upload"]
        assert not Piece.objects.filter(digest=upload).exists()

    @pytest.mark.parametrize(("sent", "says"), [(b"owe", "digest"), (b"on", "3 bytes")])
    def test_wrong_bytes_are_not_stored(self, api, sent, says):
        transfer = api.post("files", manifest({"a": b"one"}))
        assert says in api.put(piece_path(transfer["missing"][0]), sent, 400)["error"]["message"]
        assert not api.post(f"files/{transfer['id']}/confirm")["is_stored"]

    def test_a_link_is_for_one_method_and_one_hour(self, api, monkeypatch):
        [link] = api.post("files", manifest({"a": b"one"}))["missing"]
        api.put(piece_path(link), b"one")
        api.get(piece_path(link), 403)
        monkeypatch.setattr("jobs.files.links.LINKS_LAST_S", -1)
        api.put(piece_path(link), b"one", 403)

    def test_a_link_is_given_only_for_the_sets_own_pieces(self, api):
        store(api.user("ada", "default"), {"a": b"private"})
        own = store(api, {"a": b"mine"})["id"]
        [link] = api.post(f"files/{own}/links", {"digests": [digest(b"mine")]})
        assert api.get(piece_path(link)) == b"mine"
        assert api.refusal(f"files/{own}/links", {"digests": [digest(b"private")]})

    @pytest.mark.parametrize(
        ("offered", "says"),
        [
            (manifest({"../up": b"x"}), "outside"),
            (manifest({"/etc/passwd": b"x"}), "outside"),
            (manifest({"a": b"x", "./a": b"y"}), "twice"),
            (manifest({"a/": b"x"}), "has a size"),
            (manifest({"a/b/c": b"x", "a": b"y"}), "both a file and a directory"),
            (manifest({"a": b"x", "a/": b""}), "both a file and a directory"),
            (manifest({"x" * 300: b"x"}), "too long"),
            ({"files": [{"path": "a", "size": 0, "link": "b/../.."}], "pieces": []}, "outside"),
            (manifest({"a": b"x"}) | {"pieces": []}, "add up"),
        ],
    )
    def test_a_bad_manifest_is_refused(self, api, offered, says):
        assert says in api.refusal("files", offered)["message"]

    def test_sending_again_mends_what_the_store_has_lost(self, api):
        store(api, {"a": b"one"})
        [piece] = objects().rglob(f"{digest(b'one')}*")
        piece.unlink()
        assert store(api, {"a": b"one"})["is_stored"]
        assert piece.read_bytes() == b"one"

    def test_transfers_leave_threads_for_other_calls(self, api):
        data = os.urandom(300 * KIB)
        [link] = api.post("files", manifest({"a": data}))["missing"]
        taken = sum(iter(lambda: transfers._free_threads.acquire(blocking=False), False))
        try:
            api.put(piece_path(link), data, 503)
            assert store(api, {"small": b"x"})["is_stored"]
        finally:
            transfers._free_threads.release(taken)
        assert taken == settings.WEB_THREADS // 2
        api.put(piece_path(link), data)


class TestZipArchives:
    @pytest.mark.parametrize(
        ("data", "says"),
        [
            (archive("../up"), "outside"),
            (archive("/etc/passwd"), "outside"),
            (archive("link", b"/etc", 0o120777), "link"),
            (archive("a")[:-10], "not a whole zip"),
            (archive("a", b"text" * 9).replace(b"+I\xad(", b"+I\xad)"), "not a whole zip"),
            (archive("a", os.urandom(99))[20:], "not a whole zip"),
            (archive("d/" * 2500 + "a"), "too long"),
            (archive("bomb", bytes(2 << 20)), "unpacks to more"),
        ],
        ids=range(8),
    )
    def test_an_unsafe_one_is_refused(self, api, monkeypatch, data, says):
        monkeypatch.setattr(zips, "_ALWAYS_UNPACKED_BYTES", 1 << 20)
        assert says in api.refusal("uploads", data)["message"]
        assert api.listed("files") == []

    def test_an_upload_is_its_senders_alone(self, api):
        upload = api.user("ada", "vision").post("uploads", archive("a"))["id"]
        bo = api.user("bo", "vision")
        assert bo.refusal("jobs", {"command": ["true"], "upload": upload})["field"] == "upload"

    def test_files_of_several_pieces_go_in_and_come_out(self, api):
        data = os.urandom(9 << 20)
        upload = api.post("uploads", archive("d/é f", data))
        placed = running(api, upload=upload["id"], outputs=["x"])
        assert unzipped(api.get(f"{attempt_path(placed)}/upload")) == {"d/é f": data}
        api.put(f"{attempt_path(placed)}/outputs", archive("x", data[1:]))
        api.tell(placed, "succeeded")
        assert unzipped(api.get(f"jobs/{placed['job']}/outputs")) == {"x": data[1:]}

    def test_damage_in_the_store_is_not_passed_on(self, api):
        placed = running(api, outputs=["x"])
        store_results(api, placed, {"x": b"right"})
        api.tell(placed, "succeeded")
        next(objects().rglob(f"{digest(b'right')}*")).write_bytes(b"wrong")
        with pytest.raises(Exception, match="is damaged"):
            api.get(f"jobs/{placed['job']}/outputs")


class TestQuota:
    def test_a_member_who_keeps_uploading_meets_it_and_can_list_and_delete(self, api):
        ada, bo = api.user("ada", "vision"), api.user("bo", "vision")
        assert ada.get("projects/vision")["max_storage_mib"] == 100 * 1024
        api.patch("projects/vision", max_storage_mib=1)
        first, second = ({"a": os.urandom(600 * KIB)} for _ in range(2))
        store(ada, first, query="name=first")
        for path, body in (("files", manifest(second)), ("uploads", archive("a", second["a"]))):
            assert "storage quota of vision" in ada.post(path, body, 413)["error"]["message"]
        assert store(ada, {"same bytes": first["a"]})["is_stored"]
        same, listed = bo.listed("files")
        assert (listed["name"], listed["owner"], listed["size"]) == ("first", "ada", 600 * KIB)
        bo.delete(f"files/{listed['id']}", 403)
        assert ada.delete(f"files/{same['id']}")["freed_bytes"] < KIB
        assert ada.delete(f"files/{listed['id']}")["freed_bytes"] > 600 * KIB
        assert ada.get("projects/vision")["stored_bytes"] == 0
        assert store(ada, second)["is_stored"]

    def test_a_job_whose_results_could_not_be_stored_is_refused_at_once(self, api):
        store(api, {"a": os.urandom(1024 * KIB)})
        api.patch("projects/default", max_storage_mib=1)
        refusal = api.post("jobs", {"command": ["true"], "outputs": ["x"]}, 409)
        assert "storage quota" in refusal["error"]["message"]
        assert api.submit()

    def test_a_checkpoint_can_be_renewed_where_two_would_not_fit(self, api):
        api.patch("projects/default", max_storage_mib=1)
        placed = running(api, checkpoint=["c"])
        for _ in range(3):
            store_results(api, placed, latest := {"c": os.urandom(700 * KIB)}, "checkpoint")
        assert unzipped(api.get(f"jobs/{placed['job']}/checkpoint")) == latest
        assert len(api.listed("files")) == 1

    def test_the_disk_is_not_filled(self, api, monkeypatch):
        monkeypatch.setattr(DirectoryStore, "free_bytes", lambda _: KIB)
        refusal = api.post("files", manifest({"a": bytes(2 * KIB)}), 413)
        assert "disk has no room" in refusal["error"]["message"]


class TestResults:
    def test_a_checkpoint_that_has_not_all_arrived_replaces_nothing(self, api):
        placed = running(api, checkpoint=["c"])
        address = f"jobs/{placed['job']}/checkpoint"
        assert "has saved no checkpoint" in api.get(address, 409)["error"]["message"]
        whole = store_results(api, placed, {"c": b"whole"}, "checkpoint")
        api.post(f"{attempt_path(placed)}/files?kind=checkpoint", manifest({"c": b"cut off"}))
        api.tell(placed, "stopped")
        api.broker()
        retry = api.job(placed["job"])["assignment"]
        api.tell(retry, "running")
        assert [each["id"] for each in api.get(f"{attempt_path(retry)}/inputs")] == [whole["id"]]
        assert unzipped(api.get(address)) == {"c": b"whole"}

    def test_an_earlier_attempts_outputs_are_not_passed_off_as_the_jobs(self, api):
        placed = running(api, outputs=["x"])
        early = store_results(api, placed, {"x": b"early"})
        api.tell(placed, "stopped")
        api.broker()
        api.tell(retry := api.job(placed["job"])["assignment"], "running")
        api.tell(retry, "succeeded")
        assert "files list" in api.get(f"jobs/{placed['job']}/results", 404)["error"]["message"]
        assert [each["id"] for each in api.listed(f"files?job={placed['job']}")] == [early["id"]]

    def test_the_checkpoint_before_the_latest_is_kept_while_there_is_room(self, api):
        placed = running(api, checkpoint=["c"])
        ids = [store_results(api, placed, {"c": b"%d" % n}, "checkpoint")["id"] for n in range(3)]
        assert [each["id"] for each in api.listed("files")] == [ids[2], ids[1]]

    def test_an_attempt_that_has_ended_sends_only_what_it_said_it_holds(self, api):
        placed = running(api, outputs=["x"])
        hold = {"directory": "/d", "reason": "no room", "until": "2999-01-01T00:00:00Z"}
        api.put(held := f"{attempt_path(placed)}/held-results", hold)
        api.tell(placed, "succeeded")
        refusal = api.get(f"jobs/{placed['job']}/outputs", 409)["error"]["message"]
        assert "stay at uni/a, in /d, until 2999-01-01 00:00 UTC, because no room" in refusal
        store_results(api, placed, {"x": b"late"})
        api.delete(held)
        api.post(f"{attempt_path(placed)}/files", manifest({"x": b"later"}), 404)
        assert unzipped(api.get(f"jobs/{placed['job']}/outputs")) == {"x": b"late"}


def test_a_stores_secret_must_be_percent_encoded():
    with pytest.raises(InvalidInput, match="%2F") as refusal:
        store_at("s3://KEY:sec/ret@bucket/prefix")
    assert "sec/ret" not in f"{refusal.value}"


class TestDeleting:
    def test_what_an_unfinished_job_needs_stays(self, api):
        upload = store(api, {"a": b"x"})
        placed = running(api, inputs=[{"path": "in", "upload": upload["upload"]}], checkpoint=["c"])
        checkpoint = store_results(api, placed, {"c": b"y"}, "checkpoint")
        pass_time(400 * DAY)
        housekeeping.prune()
        for each in (upload, checkpoint):
            refusal = api.delete(f"files/{each['id']}", 409)["error"]["message"]
            assert refusal.endswith(f": {placed['job']}")
        api.tell(placed, "succeeded")
        housekeeping.prune()
        assert api.listed("files") == []

    def test_the_store_loses_just_the_objects_that_nothing_needs(self, api):
        first = store(api, {"shared": b"s", "own": b"o"})
        store(api, {"shared": b"s"})
        api.post("files", manifest({"abandoned": b"a"}))
        directory = objects()
        assert count(directory) == 5  # three manifests and two pieces
        api.delete(f"files/{first['id']}")
        retention.sweep()
        assert count(directory) == 3
        for days, left in ((3, 2), (30, 0)):
            pass_time(days * DAY)
            housekeeping.prune()
            retention.sweep()
            assert count(directory) == left
        assert api.get("projects/default")["stored_bytes"] == 0

    def test_bytes_that_are_sent_again_are_not_swept(self, api):
        api.delete(f"files/{store(api, {'a': b'x'})['id']}")
        again = store(api, {"a": b"x"})["id"]
        retention.sweep()
        [link] = api.post(f"files/{again}/links", {"digests": [digest(b"x")]})
        assert api.get(piece_path(link)) == b"x"
