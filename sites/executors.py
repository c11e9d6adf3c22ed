"""Who may act as a node, or as a site's gateway.

The site's token enrols an executor, which brings a credential of its own. From then on only that
credential opens a session under the name, and only the newest session is answered.
"""

import secrets
from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from rest_framework.exceptions import PermissionDenied

from core import changes, journal, sql
from core.callers import Caller, digest
from core.journal import Actor
from core.models import Topic
from gpubroker.errors import Conflict, InvalidInput, NotYet
from gpubroker.protocol.sync import SessionRequest
from sites.models import Executor, Site
from sites.pacing import next_sync_s

_SEEN_NOTED_EVERY = timedelta(seconds=5)
_NEARLY_UNATTENDED = timedelta(minutes=1)  # the view gives an agent two
_CLASH_SHOWN_FOR = timedelta(days=1)


def open_session(site: Site, asked: SessionRequest, by: Actor) -> str:
    """Returns the session's secret. Whoever had the session before is refused from now on."""
    if bool(asked.node) == (site.placement == Site.PlacementMode.SITE):
        right = "gateway" if asked.node else "agent"
        raise InvalidInput(
            f"{site} has {site.placement} placement, so it takes `gpubroker {right}`"
        )
    secret, credential = secrets.token_urlsafe(32), digest(asked.credential)
    with transaction.atomic():
        executor, is_new = Executor.objects.select_for_update().get_or_create(
            {"credential_digest": credential}, site=site, node_name=asked.node or ""
        )
        refusal: Exception
        if executor.credential_digest != credential:
            refusal = _not_yours(executor)
        elif (
            executor.session_digest
            and (executor.instance, executor.boot) != (asked.instance, asked.boot)
            and _lives(executor, asked)
        ):
            refusal = Conflict(
                f"{executor} is running on {executor.host}, and this one has a copy of its "
                "credential; give each machine a name and a state directory of its own"
            )
        else:
            executor.session_digest, executor.seen_at = digest(secret), timezone.now()
            executor.instance, executor.boot = asked.instance, asked.boot
            executor.host, executor.is_pilot = asked.host, asked.pilot
            executor.save()
            changes.record(Topic.NODE, node_ids := _node_ids(executor))
            # Pilots come and go, so only one that takes over a known node is worth an entry.
            if is_new and (node_ids or not asked.pilot):
                _journal(executor, by, f"enrolled {executor}, on the host {asked.host}")
            return secret
        _note_clash(executor, asked.host or "an unknown host", by)
    raise refusal  # only now, so that the clash is committed


def close_session(executor: Executor) -> None:
    """Another instance may then take over without waiting."""
    same = Executor.objects.filter(pk=executor.pk, session_digest=executor.session_digest)
    same.update(session_digest="")


def acting_as(site: Site, node: str | None, caller: Caller, session: str) -> Executor | None:
    """The executor whose session this is, or None for a name that nothing has enrolled."""
    named = "site_id = %(site)s AND node_name = %(name)s"
    for executor in sql.instances(Executor, named, site=site.pk, name=node or ""):
        if not session:
            raise _not_yours(executor)
        if executor.session_digest == digest(session):
            _note_seen(executor)
            return executor
    if session:
        raise PermissionDenied("this session has ended, or is another node's")
    require_sites_token(caller)
    return None


def require_sites_token(caller: Caller) -> None:
    """An executor is sent jobs' variables and files, which a manager may not see."""
    if caller.site_id is None and not caller.is_admin:
        raise PermissionDenied(
            "this takes the site's token; `gpubroker token add --site` gives one"
        )


def refuse_enrolled(site: Site, nodes: list[str]) -> None:
    named = "site_id = %(site)s AND node_name = ANY(%(names)s) LIMIT 1"
    for executor in sql.instances(Executor, named, site=site.pk, names=nodes):
        raise _not_yours(executor)


@transaction.atomic
def reset(site: Site, node: str | None, by: Actor) -> None:
    """Forget the credential, so that the next executor to use the name enrols."""
    for executor in site.executors.filter(node_name=node or "").select_for_update():
        _journal(executor, by, f"reset {executor}")
        changes.record(Topic.NODE, _node_ids(executor))
        executor.delete()


def _lives(executor: Executor, newcomer: SessionRequest) -> bool:
    """A machine that has restarted looks like a copy of itself, until the other is heard or not."""
    if executor.seen_at > timezone.now() - timedelta(seconds=newcomer.asking_for_s):
        return True
    if executor.quiet_for().total_seconds() < 15 + 2 * next_sync_s(executor.site.lease_s):
        raise NotYet(f"{executor} may still be running on {executor.host}")
    return False


def _not_yours(executor: Executor) -> PermissionDenied:
    site, node = executor.site, executor.node_name
    command = f"node reset {node} --site {site}" if node else f"site reset-gateway {site}"
    return PermissionDenied(
        f"{executor} is enrolled on the host {executor.host}, and only it may use that name. "
        + "If this is another machine, give it another --node. " * bool(node)
        + f"If it replaces that one, ask a manager of the site to run `gpubroker {command}`"
    )


def _note_clash(executor: Executor, who: str, by: Actor) -> None:
    if not executor.recent_clash:
        _journal(executor, by, f"tried to use the name of {executor}, from {who}")
    executor.clash, executor.clash_shown_until = who, timezone.now() + _CLASH_SHOWN_FOR
    executor.save(update_fields=["clash", "clash_shown_until"])


def _note_seen(executor: Executor) -> None:
    if (quiet := timezone.now() - executor.seen_at) > _SEEN_NOTED_EVERY:
        sql.run(
            """UPDATE sites_executor SET seen_at = now()
               WHERE id = %(id)s AND set_config('synchronous_commit', 'off', true) = 'off'""",
            prepare=True,
            id=executor.pk,
        )
    if quiet > _NEARLY_UNATTENDED:
        changes.record(Topic.NODE, _node_ids(executor))


def _journal(executor: Executor, by: Actor, what: str) -> None:
    journal.record(by, what, executor.site_id, *_node_ids(executor))


def _node_ids(executor: Executor) -> list[int]:
    """Its node's, if it has one."""
    return list(executor.site.nodes.filter(name=executor.node_name).values_list("pk", flat=True))
