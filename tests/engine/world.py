"""The engine on a clock of our own."""

from itertools import count

from broker.engine.explain.explanation import explain
from broker.engine.scheduler import Scheduler
from broker.engine.state.facts import GpuFacts, NodeFacts, ProjectFacts, SiteFacts, WaitingJob
from gpubroker.hardware.classes import classify
from gpubroker.hardware.report import Device
from tests.requirements.test_spellings import read

HOLD_AFTER_S = 600
MODELS = {"T4": 1, "H100-80GB": 2}


class World:
    def __init__(self, max_gpus=None, quota=None):
        self.scheduler, self.now = Scheduler(HOLD_AFTER_S), 1000.0
        self.fleet, self._ids = self.scheduler.fleet, count(1)
        self.fleet.kinds.classes = {i: classify(Device(model=name)) for name, i in MODELS.items()}
        self.fleet.set_site(SiteFacts(1, "uni", max_gpus=max_gpus))
        self.fleet.set_project(ProjectFacts(1, "one", max_gpus=quota))
        self.fleet.set_project(ProjectFacts(2, "two"))
        self.where, self.started_at, self._ends_at = {}, {}, {}
        self._lasts_s = {}

    def node(self, name, gpus, model="T4", **host):
        devices = tuple(GpuFacts(next(self._ids), f"{i}", MODELS[model]) for i in range(gpus))
        self.fleet.set_node(NodeFacts(next(self._ids), 1, name, devices, **host))
        summary = dict(self.fleet.sites[1].summary)
        self.fleet.set_summary(1, summary | {MODELS[model]: summary.get(MODELS[model], 0) + gpus})

    def submit(self, gpus=1, lasts_s=None, project=1, priority=0, walltime_s=None, **job):
        requirement = read(**{"gpu": {"count": gpus}} | job)
        job_id = next(self._ids)
        self._lasts_s[job_id] = lasts_s
        self.scheduler.workload.observe(requirement)
        self.scheduler.queue.add(
            WaitingJob(job_id, project, requirement, priority, walltime_s, self.now)
        )
        return job_id

    def step(self, seconds=0):
        self.now += seconds
        for job_id in [job for job, at in self._ends_at.items() if at <= self.now]:
            del self._ends_at[job_id]
            self.scheduler.forget(job_id)
        while True:
            plan = self.scheduler.plan(self.now, 100)
            assert not plan.parked
            for _, [(booking, choice)] in plan.groups:
                job_id = booking.job_id
                self.where[job_id], self.started_at[job_id] = choice.place.node_name, self.now
                if self._lasts_s[job_id]:
                    self._ends_at[job_id] = self.now + self._lasts_s[job_id]
            if not self.scheduler.has_work:
                return

    def place(self, *args, **job):
        job_id = self.submit(*args, **job)
        self.step()
        return self.where.get(job_id)

    def wait_out_the_hold(self):
        self.step()
        self.step(HOLD_AFTER_S)

    def stream(self, minutes, **job):
        """One job a minute."""
        jobs = []
        for _ in range(minutes):
            jobs.append(self.submit(**job))
            self.step(60)
        return jobs

    def explain(self, job_id):
        return explain(self.scheduler, self.scheduler.queue.jobs[job_id], self.now)
