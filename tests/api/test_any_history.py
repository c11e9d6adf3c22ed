"""Whatever happens, in whatever order: no overbooking, no leak and no lost job."""

from django.db import connection
from django.test import override_settings
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from broker.brokerage import cache
from core import sql
from jobs.models import Allocation
from tests.support import audit
from tests.support.api import fresh_broker
from tests.support.hardware import A100, T4

NODES = st.sampled_from(["a", "b"])
JOBS = st.sampled_from(
    [
        {"gpu": {}},
        {"gpu": {"count": 2}, "cpus": 3},
        {"gpu": {"share_mib": 6000}, "cpus": 1},
        {"gpu": {"fraction": 0.5}},
        {"gpu": [{"models": ["A100"]}, {"count": 2}]},
        {"gpu": {}, "sites": ["batch"]},
        {"cpus": 2, "sites": ["uni"]},
    ]
)
DEVICES = st.lists(
    st.sampled_from(
        [T4, T4, A100, T4 | {"vram_mib": 8000}, T4 | {"healthy": False}, T4 | {"used_mib": 7000}]
    ),
    max_size=4,
)
OBSERVED = st.sampled_from(["running", "running", "succeeded", "failed", "start_failed", "stopped"])


class Broker(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.api, self.jobs, self.ended, self.nodes, self.cap = fresh_broker(), [], {}, {}, 1000
        self.api.site()
        self.api.post("projects", {"name": "limited", "max_gpus": 3, "model_quotas": {"A100": 1}})
        self.api.site("batch", placement="site", max_gpus=2)
        for node in "ab":
            self.report(node, [T4, T4], 8, "")

    @rule(job=JOBS, copies=st.integers(1, 3), project=st.sampled_from(["default", "limited"]))
    def submit(self, job, copies, project):
        self.jobs += self.api.submit_many(copies, max_attempts=2, project=project, **job)

    @rule()
    def no_job_that_was_left_waiting_is_said_to_fit(self):
        self.broker()
        for job in self.api.listed("jobs?state=pending&limit=3"):
            assert self.api.explain(job["id"])["verdict"] != "fits"

    @rule(
        node=NODES,
        gpus=DEVICES,
        cpus=st.sampled_from([2, 8]),
        renamed=st.sampled_from(["", "", "x"]),
    )
    def report(self, node, gpus, cpus, renamed):
        devices = {f"{renamed}{i}": gpu for i, gpu in enumerate(gpus)}
        self.api.report(node, [gpu | {"id": name} for name, gpu in devices.items()], cpus=cpus)
        self.nodes[node] = (devices, cpus)

    @rule(cap=st.sampled_from([1, 3, 1000]))
    def set_cap(self, cap):
        self.cap = self.api.patch("sites/uni", max_gpus=cap)["max_gpus"]

    @rule(which=st.integers(0, 5), state=OBSERVED)
    def sync(self, which, state):
        """The latest attempts, whether they are live or stale."""
        for allocation in Allocation.objects.order_by("-pk")[which : which + 1]:
            place = {"site": allocation.site.name, "node": allocation.node_name or None}
            self.api.tell(place | {"attempt": allocation.attempt_id}, state)

    @rule(which=st.integers(0, 9))
    def cancel(self, which):
        self.api.post("jobs/cancel", {"ids": self.jobs[which : which + 1]})

    @rule(node=NODES)
    def lapse(self, node):
        sql.run(
            "UPDATE jobs_allocation SET lease_expires_at = now() WHERE ended_at IS NULL AND node_name = %(node)s",
            node=node,
        )
        self.broker()

    @rule()
    def broker(self):
        newest = max(Allocation.objects.values_list("pk", flat=True), default=0)
        self.api.broker()
        live = list(Allocation.objects.filter(ended_at=None, site__name="uni"))
        for allocation in (each for each in live if each.pk > newest):
            self.check_room(
                allocation, [each for each in live if each.node_name == allocation.node_name]
            )
            assert (
                not allocation.gpu_count
                or sum(each.micro_gpus for each in live) <= self.cap * 10**6
            )

    def check_room(self, allocation, on_node):
        devices, cpus = self.nodes[allocation.node_name]
        assert not allocation.cpu_milli or sum(each.cpu_milli for each in on_node) <= cpus * 1000
        for name in allocation.device_ids:
            vram_mib = devices[name]["vram_mib"]
            assert devices[name].get("healthy", True)
            assert sum(a.share_mib or vram_mib for a in on_node if name in a.device_ids) <= vram_mib

    @rule()
    def a_restart_finds_nothing_that_was_overlooked(self):
        self.broker()
        self.broker()  # a hold that the first pass made pointless ends in the second
        cache.discard()
        assert self.api.broker() == 0

    @invariant()
    def the_books_balance(self):
        with connection.cursor() as cursor:
            assert audit.faults(cursor) == {}
        states = dict(sql.run("SELECT id, state FROM jobs_job"))
        assert states.keys() == set(self.jobs)
        assert self.ended.items() <= states.items()
        self.ended = {
            job: state
            for job, state in states.items()
            if state in ("succeeded", "failed", "cancelled")
        }

    def teardown(self):
        self.api.post("jobs/cancel", {"ids": self.jobs})
        sql.run("UPDATE jobs_allocation SET lease_expires_at = now() WHERE ended_at IS NULL")
        self.api.broker()
        assert not Allocation.objects.filter(ended_at=None).exists()
        with cache.borrowed() as kept:
            assert kept.scheduler.fleet.bookings == kept.scheduler.queue.jobs == {}


@override_settings(HOLD_AFTER_S=0)
def test_any_history(servers, monkeypatch):
    monkeypatch.setattr("broker.engine.scheduler._HOLDS_REVIEWED_EVERY_S", 0)
    options = settings(
        max_examples=30,
        stateful_step_count=50,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Broker, settings=options)


def test_the_audit_can_fail(api):
    api.site(nodes={"a": [T4]})
    api.place(gpu={})
    Allocation.objects.update(ended_at="2027-01-01T00:00Z")
    with connection.cursor() as cursor:
        assert "an ended allocation holds a GPU" in audit.faults(cursor)
