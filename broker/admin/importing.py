"""Importing a file into a site, with a preview."""

import base64
import zlib
from contextlib import suppress

from django import forms
from django.conf import settings
from django.http import HttpResponse

from broker.admin.base import Asked, ReasonForm
from broker.admin.fields import file_field, long_text, text_field
from broker.admin.panels import Panel, address, badge, page
from gpubroker.errors import InvalidInput
from gpubroker.formats.accelerators import parse_accelerator
from gpubroker.formats.inventory import ImportOptions
from sites.imports import Imported, apply_import, read_import
from sites.models import Site

_MOST_PREVIEWED = 200


class ImportForm(ReasonForm):
    file = file_field(
        help_text="The output of nvidia-smi -q -x, rocm-smi, amd-smi, kubectl or scontrol."
    )
    text = long_text(4, label="Or paste it")
    node = text_field(
        required=False, help_text="For a file that names none. The default is the file's name."
    )
    partition = text_field(required=False, help_text="Take only this Slurm partition.")
    accelerator = text_field(
        required=False, help_text="type=MODEL,count=N, where a file gives no count."
    )
    previewed = forms.CharField(required=False, widget=forms.HiddenInput)


def import_file(site: Site, asked: Asked) -> HttpResponse:
    """The preview carries the file back in a hidden field, so any web server can take it."""
    fields, file = asked.fields, asked.fields["file"]
    confirmed = bool(fields["previewed"])
    data = (
        _unpacked(fields["previewed"])
        if confirmed
        else file.read()
        if file
        else fields["text"].encode()
    )
    node = fields["node"] or (file.name.rsplit(".", 1)[0] if file else "")
    accelerators = tuple(map(parse_accelerator, filter(None, [fields["accelerator"]])))
    options = ImportOptions(node or None, fields["partition"] or None, accelerators)
    format_name, inventory = read_import(data, options, None)
    if inventory.sites and not asked.request.user.is_superuser:
        raise InvalidInput("this file declares sites, which only an administrator may add")
    result = apply_import(site, format_name, inventory, asked.by, dry_run=not confirmed)
    back = address(Site, site.pk)
    if confirmed:
        return page(
            asked.request,
            f"Imported into {site}",
            panels=_outcomes(result),
            buttons=[(f"Back to {site}", back)],
        )
    again = {name: fields[name] for name in ("partition", "accelerator", "reason")}
    again |= {"node": node, "previewed": base64.b64encode(zlib.compress(data, 1)).decode()}
    shown = {"panels": _outcomes(result), "hidden": again, "submit": "Import", "back": back}
    return page(asked.request, f"Preview for {site}: nothing has changed yet", **shown)


def _unpacked(text: str) -> bytes:
    unpacker = zlib.decompressobj()
    with suppress(ValueError, zlib.error):
        data = unpacker.decompress(base64.b64decode(text), settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
        if unpacker.eof:
            return data
    raise InvalidInput("the preview was damaged; choose the file again")


def _outcomes(result: Imported) -> list[Panel]:
    nodes = sorted(result.nodes, key=lambda node: node.outcome == "unchanged")
    rows: list[list[object]] = [
        [n.node, badge(n.outcome), n.gpus, "; ".join(n.differences)] for n in nodes
    ]
    rows += [[each.site, badge(each.outcome), "", "a site"] for each in result.sites]
    note = f"The first {_MOST_PREVIEWED} of {len(rows):,}." if len(rows) > _MOST_PREVIEWED else ""
    table = Panel(
        f"Read as {result.format}",
        ["Name", "Outcome", "GPUs", "Changes"],
        rows[:_MOST_PREVIEWED],
        note=note,
    )
    return [
        table,
        *([Panel("Notes", rows=[[note] for note in result.notes])] if result.notes else []),
    ]
