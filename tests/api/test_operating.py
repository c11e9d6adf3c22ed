"""Metrics, health and retention."""

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import override_settings
from prometheus_client.parser import text_string_to_metric_families

from broker import housekeeping, timings
from broker.stack.first_start import set_up
from broker.tasks import tick
from core import sql
from jobs.models import FileSet, Job, LogChunk
from tests.support.api import InProcess, pass_time
from tests.support.files import archive
from tests.support.hardware import T4

DAY = 86_400


def status(caller, path):
    return caller.request("GET", path, None, {}).status_code


def test_metrics(api):
    timings.save()
    sql.run("DELETE FROM broker_timing")
    api.site(nodes={"a": [T4, T4, T4 | {"healthy": False}]})
    api.submit(gpu={})
    api.submit(gpu={"count": 8})
    tick()
    families = text_string_to_metric_families(api.request("GET", "/metrics", None, {}).text)
    found = {
        (s.name.removeprefix("gpubroker_"), *s.labels.values()): s.value
        for f in families
        for s in f.samples
    }
    assert [
        found["gpus", "T4 16GB", "uni", state] for state in ("free", "busy", "out_of_service")
    ] == [1, 1, 1]
    assert (
        found["jobs", "pending"],
        found["pass_seconds_count",],
        found["time_to_placement_seconds_count",],
    ) == (1, 1, 1)
    assert found["last_pass_age_seconds",] < 60
    assert found["oldest_report_age_seconds", "uni"] < 60


@override_settings(METRICS_TOKEN="scraper")
def test_metrics_need_a_token_and_the_scrapers_opens_nothing_else(api):
    callers = [InProcess(None), api.user("ada", "vision"), InProcess("scraper"), api]
    assert [status(caller, "/metrics") for caller in callers] == [401, 403, 200, 200]
    InProcess("scraper").get("sites", 401)


def test_only_healthz_notices_a_dead_worker(api):
    tick()
    assert (status(api, "/healthz"), status(api, "/livez")) == (200, 200)
    sql.run("UPDATE core_heartbeat SET seen_at = now() - interval '31 s' WHERE role = 'worker'")
    assert (status(api, "/healthz"), status(api, "/livez")) == (503, 200)


def test_pruning_keeps_usage_and_whatever_is_still_needed(api):
    api.site(nodes={"a": [T4] * 2}, lease_s=9 * DAY)
    used, waiting = (api.post("uploads", archive(name))["id"] for name in "ab")
    placed = api.place(gpu={"count": 2}, upload=used)
    api.tell(placed, "running")
    api.post(f"sites/uni/attempts/{placed['attempt']}/log", b"hello")
    pass_time(3 * DAY)
    api.tell(placed, "succeeded")
    api.report("a", [T4])
    unfinished = api.submit(gpu={"count": 9}, upload=waiting)

    def after(days):
        pass_time(days * DAY)
        housekeeping.prune()
        return (
            Job.objects.count(),
            LogChunk.objects.count(),
            FileSet.objects.count(),
            len(api.listed("sites/uni/nodes/a/snapshots")),
        )

    assert [after(days) for days in (20, 20, 60, 300)] == [
        (2, 1, 2, 2),
        (2, 0, 1, 2),
        (1, 0, 1, 2),
        (1, 0, 1, 1),
    ]
    [row] = api.listed("usage?since=2000-01-01")
    assert (row["gpu_hours"], row["attempts"]) == (pytest.approx(2 * 72, abs=0.1), 1)
    assert (api.state(unfinished), api.get("jobs/counts")["succeeded"]) == ("pending", 0)


def test_a_log_is_kept_from_the_end_of_its_attempt_however_long_that_ran(api):
    api.site(nodes={"a": [T4]})
    placed = api.place(gpu={})
    api.post(f"sites/uni/attempts/{placed['attempt']}/log", b"hello")
    pass_time(40 * DAY)
    housekeeping.prune()
    api.tell(placed, "succeeded")
    pass_time(20 * DAY)
    housekeeping.prune()
    assert api.get(f"jobs/{placed['job']}/log") == b"hello"


def test_a_start_makes_an_administrator_only_when_there_is_none(api, tmp_path):
    def administrators():
        set_up(tmp_path)
        return [user.username for user in User.objects.filter(is_superuser=True, is_active=True)]

    api.patch("users/admin", username="boss")
    assert administrators() == ["boss"]
    api.patch("users/boss", is_active=False)
    assert administrators() == ["admin"]
    assert InProcess((tmp_path / "admin.token").read_text().strip()).get("me")["is_admin"]


def test_djangos_system_checks_pass(api):
    """Some need a database, so `make lint` cannot run them."""
    call_command("check", databases=["default"], fail_level="WARNING")
