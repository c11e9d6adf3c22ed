"""The waiting jobs, and their order: fair share between projects, then priority, then age."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from sortedcontainers import SortedList

from broker.engine.state.facts import WaitingJob

Rank = tuple[int, int]


def rank(job: WaitingJob) -> Rank:
    return -job.priority, job.id


class JobClass:
    """Jobs that brokerage cannot tell apart. If the first cannot be placed, none can."""

    def __init__(self, key: Hashable, first: WaitingJob) -> None:
        self.key = key
        self.first = first
        self.ranks: SortedList[Rank] = SortedList()


class Queue:
    """A job class that found no room sleeps, so a backlog that cannot move costs nothing."""

    def __init__(self) -> None:
        self.jobs: dict[int, WaitingJob] = {}
        self.awake: set[JobClass] = set()
        self.asleep: set[JobClass] = set()
        self._classes: dict[Hashable, JobClass] = {}

    @property
    def job_classes(self) -> Iterable[JobClass]:
        return self._classes.values()

    def add(self, job: WaitingJob) -> None:
        key = _key(job)
        if (job_class := self._classes.get(key)) is None:
            job_class = self._classes[key] = JobClass(key, job)
            self.awake.add(job_class)
        self.jobs[job.id] = job
        job_class.ranks.add(rank(job))
        if rank(job) < rank(job_class.first):
            job_class.first = job

    def remove(self, job_id: int) -> None:
        if (job := self.jobs.pop(job_id, None)) is None:
            return
        job_class = self._classes[_key(job)]
        job_class.ranks.remove(rank(job))
        if job_class.ranks:
            job_class.first = self.jobs[job_class.ranks[0][1]]
        else:
            del self._classes[job_class.key]
            self.awake.discard(job_class)
            self.asleep.discard(job_class)

    def put_to_sleep(self, job_class: JobClass) -> None:
        self.awake.discard(job_class)
        self.asleep.add(job_class)

    def wake(self, job_classes: Iterable[JobClass]) -> None:
        job_classes = set(job_classes)
        self.asleep -= job_classes
        self.awake |= job_classes

    def in_order(self, share_of: Callable[[int], float]) -> Iterator[JobClass]:
        """The job class whose turn it is. The caller takes its first job or puts it to sleep."""
        classes_of = defaultdict[int, list[tuple[Rank, JobClass]]](list)
        for job_class in self.awake:
            classes_of[job_class.first.project_id].append((rank(job_class.first), job_class))

        def turn(project_id: int) -> tuple[float, int, int]:
            # Ties go by age, so that priority never reaches across projects.
            (_, job_id), _ = classes_of[project_id][0]
            return share_of(project_id), job_id, project_id

        for job_classes in classes_of.values():
            heapq.heapify(job_classes)
        turns = sorted(map(turn, classes_of))
        while turns:
            *_, project_id = heapq.heappop(turns)
            job_classes = classes_of[project_id]
            _, job_class = heapq.heappop(job_classes)
            yield job_class
            if job_class in self.awake:
                heapq.heappush(job_classes, (rank(job_class.first), job_class))
            if job_classes:
                heapq.heappush(turns, turn(project_id))


def _key(job: WaitingJob) -> Hashable:
    return (
        job.project_id,
        job.requirement,
        job.walltime_s,
        job.went_wrong_at,
        job.could_not_start_at,
    )
