"""CRIC's PanDA queues. Each becomes a site; what it declares of its GPUs is only the gate."""

from gpubroker.decoding import Name, convert, decode_json
from gpubroker.errors import InvalidInput, in_field, quoted, unknown
from gpubroker.formats.fields import Fields, outline, records
from gpubroker.formats.inventory import ImportOptions, Inventory, SiteDeclaration, SiteState

_QUEUE_KEYS = {"architectures", "resource_type", "panda_resource", "atlas_site", "cmtconfigs"}
_NOT_A_QUEUE = "ALL"  # the entry that holds the software tags which all queues share

# PanDA sends no ordinary job to a queue that is in test, paused or off brokerage.
_STATES: dict[str, SiteState] = {
    "online": "online",
    "test": "draining",
    "paused": "draining",
    "brokeroff": "draining",
    "offline": "offline",
}


def recognises(text: str) -> bool:
    top = outline(text)
    return not _QUEUE_KEYS.isdisjoint(top) or any(
        not _QUEUE_KEYS.isdisjoint(outline(value)) for value in top.values()
    )


def read(text: str, options: ImportOptions) -> Inventory:
    sites: dict[str, SiteDeclaration] = {}
    for name, queue in _queues(decode_json(text)):
        if name in sites:
            raise InvalidInput(f"the queue {quoted(name)} is listed twice")
        sites[name] = _site(name, queue)
    if not sites:
        raise InvalidInput("the file lists no queue")
    notes = []
    if any(site.gpu_capable for site in sites.values()):
        notes.append("CRIC says only which queues have GPUs; their models come from node reports")
    return Inventory(sites=list(sites.values()), notes=notes)


def _queues(data: object) -> list[tuple[str, Fields]]:
    """CRIC keys its queues by name. A pilot's queuedata.json is one queue that names itself."""
    if isinstance(data, dict) and _QUEUE_KEYS.isdisjoint(Fields(data)):
        return [(key, Fields(data[key], key[:80])) for key in data if key != _NOT_A_QUEUE]
    return [(q.text("name", "nickname", "panda_resource") or "", q) for q in records(data)]


def _site(name: str, queue: Fields) -> SiteDeclaration:
    gpus = [entry for entry in queue.children("architectures") if _is_gpu(entry.text("type"))]
    facility = queue.text("atlas_site")
    with in_field(f"queue {quoted(name)}"):
        name = convert(name, Name)
        with in_field("atlas_site"):
            facility = facility and convert(facility, Name)
    return SiteDeclaration(
        name=name,
        gpu_capable=bool(gpus) or _is_gpu(queue.text("resource_type")),
        gpu_only=any(map(_is_exclusive, gpus)),
        state=_state(queue),
        facility=facility,
    )


def _is_gpu(kind: str | None) -> bool:
    return (kind or "").lower() == "gpu"


def _is_exclusive(gpu: Fields) -> bool:
    """`excl` among an attribute's values admits only the jobs that ask for that attribute."""
    return any(value.lower() == "excl" for key in ("vendor", "model") for value in gpu.texts(key))


def _state(queue: Fields) -> SiteState | None:
    if (queue.text("state") or "active").lower() != "active":  # the record itself is retired
        return "offline"
    if not (status := queue.text("status")):
        return None
    if status.lower() not in _STATES:
        raise queue.error("status", unknown("status", status, _STATES).message)
    return _STATES[status.lower()]
