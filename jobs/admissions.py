"""Which projects a site takes, and which sites a project trusts."""

from collections.abc import Collection

from django.db import transaction

from core import changes, journal
from core.journal import Actor
from core.models import Topic
from gpubroker.errors import Conflict, InvalidInput, quoted
from jobs.models import Admission, Project
from sites.models import Site


def admitted(site: Site) -> tuple[str, ...]:
    return tuple(sorted(site.admissions.values_list("project__name", flat=True)))


@transaction.atomic
def admit_only(site: Site, names: Collection[str], by: Actor) -> None:
    """No names means every project."""
    Site.objects.select_for_update(no_key=True).get(pk=site.pk)
    projects = Project.objects.in_bulk(names, field_name="name")
    for name in set(names).difference(projects):
        raise InvalidInput(f"there is no project {quoted(name)}", "projects")
    site.admissions.all().delete()
    Admission.objects.bulk_create(Admission(site=site, project=p) for p in projects.values())
    changes.record(Topic.SITE, [site.pk])
    journal.record(
        by, f"opened {site} to {journal.listed(sorted(projects)) or 'every project'}", site.pk
    )


def keep_trusted_site(instance: Site, **_: object) -> None:
    """A project that lost its last trusted site would trust them all."""
    if projects := list(instance.trusted_by.all()):
        raise Conflict(f"{instance} is among the trusted sites of {journal.listed(projects)}")
