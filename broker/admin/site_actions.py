"""The buttons on a site's page."""

import json
import shlex
from datetime import timedelta
from typing import Any

from django import forms
from django.http import HttpResponse
from django.utils import timezone
from unfold import widgets

from broker import tokens
from broker.admin.base import Action, Asked, ReasonForm
from broker.admin.fields import file_field, long_text
from broker.admin.importing import ImportForm, import_file
from broker.admin.panels import Panel, address, page
from gpubroker.decoding import decode_json, decode_text
from gpubroker.errors import InvalidInput
from gpubroker.formats.node_map import read_node_map
from jobs.admissions import admit_only, admitted
from sites import actions
from sites.models import Site


class NodeMapForm(ReasonForm):
    text = long_text(12, label="Node map", help_text='As in {"wrk-88": "Tesla-V100-PCIE-32GB"}.')
    file = file_field(label="Or replace it with a file")

    def __init__(self, *args: Any, target: Site, **kwargs: Any) -> None:
        now = dict(target.node_map.order_by("node_name").values_list("node_name", "model"))
        super().__init__(
            *args, target=target, initial={"text": json.dumps(now, indent=2)}, **kwargs
        )


class ProjectsForm(ReasonForm):
    projects = long_text(
        6, help_text="One name on each line. With none, the site takes every project."
    )

    def __init__(self, *args: Any, target: Site, **kwargs: Any) -> None:
        super().__init__(
            *args, target=target, initial={"projects": "\n".join(admitted(target))}, **kwargs
        )


class TokenForm(ReasonForm):
    days = forms.IntegerField(
        label="Expires after (days)",
        required=False,
        min_value=1,
        max_value=36_500,
        widget=widgets.UnfoldAdminIntegerFieldWidget,
        help_text="Leave it empty for a token that lasts until it is revoked.",
    )


def _set_node_map(site: Site, asked: Asked) -> None:
    file = asked.fields["file"]
    text = decode_text(file.read()) if file else asked.fields["text"] or "{}"
    actions.set_node_map(site, read_node_map(decode_json(text)), asked.by)


def issue_token(owner: Any, asked: Asked) -> HttpResponse:
    days = asked.fields["days"]
    expires_at = timezone.now() + timedelta(days=days) if days else None
    _, secret = tokens.issue(owner, asked.by, asked.by.reason, expires_at)
    url = shlex.quote(asked.request.build_absolute_uri("/").rstrip("/"))
    if not isinstance(owner, Site):
        where, command = "On their machine", f"gpubroker login {url}"
    elif owner.placement == Site.PlacementMode.SITE:
        where, command = "Where sbatch works", f"gpubroker gateway --site {owner} --scheduler slurm"
    else:
        where, command = "On each node, as root", f"gpubroker agent --site {owner}"
    shown = [
        Panel("The token", text=secret, note="It is shown only this once."),
        Panel(
            where, text=f"export GPUBROKER_URL={url}\nexport GPUBROKER_TOKEN={secret}\n{command}"
        ),
    ]
    back = [(f"Back to {owner}", address(type(owner), owner.pk))]
    return page(asked.request, f"A token for {owner}", panels=shown, buttons=back)


def _remove(site: Site, asked: Asked) -> None:
    if not asked.request.user.is_superuser:
        raise InvalidInput("only an administrator may remove a site")
    actions.remove_site(site, asked.by)


def _state(name: str, label: str, explanation: str, state: str) -> Action:
    return Action(
        name,
        label,
        explanation,
        lambda site, asked: actions.save_site(site, {"state": state}, asked.by),
        applies=lambda site: site.state != state,
        in_bulk=True,
    )


SITE_ACTIONS = [
    Action(
        "import",
        "Import a file",
        "You will see what would change first.",
        import_file,
        form=ImportForm,
    ),
    Action(
        "token",
        "Issue a token",
        "It lets an agent or gateway report and run jobs for this site.",
        issue_token,
        form=TokenForm,
    ),
    Action(
        "node-map",
        "Node map",
        "The GPU model of nodes whose reports name none.",
        _set_node_map,
        form=NodeMapForm,
    ),
    Action(
        "projects",
        "Limit projects",
        "Jobs that are already here carry on.",
        lambda site, asked: admit_only(
            site, asked.fields["projects"].replace(",", " ").split(), asked.by
        ),
        form=ProjectsForm,
    ),
    _state("drain", "Drain", "Running jobs finish, and no more come.", Site.State.DRAINING),
    _state("resume", "Resume", "The site takes jobs again.", Site.State.ONLINE),
    _state(
        "offline",
        "Set offline",
        "No more jobs come. Running ones are not stopped.",
        Site.State.OFFLINE,
    ),
    Action(
        "remove",
        "Remove",
        "Its nodes and tokens go too.",
        _remove,
        applies=lambda site: not site.synced_at,
    ),
]
