"""A bulk action takes its locks in the order in which a sync, a report and a pass take theirs."""

import pytest
from django.db import transaction

from core import sql
from core.locks import lock
from jobs.models import Job
from sites.models import Gpu, Node, Site
from tests.admin.conftest import Browser
from tests.api.test_races import on_another_connection
from tests.support.hardware import T4
from tests.support.stack import eventually


@pytest.mark.parametrize(
    ("pages", "action", "model", "first", "then"),
    [
        ("jobs/job", "cancel", Job, Job.objects.order_by("pk")[:1], [Job, Gpu]),
        ("jobs/job", "cancel", Job, Job.objects.order_by("-pk")[:1], [Gpu]),
        ("sites/node", "drain", Node, Node.objects.order_by("pk")[:1], [Node]),
        ("sites/site", "drain", Site, Site.objects.order_by("pk")[:1], [Site]),
        ("sites/gpu", "withdraw", Gpu, Node.objects.order_by("-pk")[:1], [Gpu]),
    ],
    ids=["jobs", "jobs, then GPUs", "nodes", "sites", "nodes, then GPUs"],
)
def test_a_bulk_action_cannot_deadlock(api, pages, action, model, first, then):
    api.site("z", {"z": [T4], "a": [T4]})  # so that lists are not in the order of their ids
    api.site("a")
    api.submit_many(2, gpu={})
    api.broker()
    admin, ids = Browser("admin"), list(model.objects.values_list("pk", flat=True))
    with transaction.atomic():
        lock(first.model.objects.filter(pk=first.all().get().pk))
        done = on_another_connection(lambda: admin.do(pages, action, *ids))
        eventually(lambda: sql.run("SELECT 1 FROM pg_locks WHERE NOT granted"))
        for kind in then:
            lock(kind.objects.all())
    assert "done for" in done.result().text
