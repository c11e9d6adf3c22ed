"""`nvidia-smi -q -x`."""

from collections import Counter
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring
from msgspec.structs import replace

from gpubroker.errors import InvalidInput, quoted
from gpubroker.formats import nvidia
from gpubroker.formats.devices import distinct_ids
from gpubroker.formats.fields import Fields
from gpubroker.formats.inventory import ImportOptions, Inventory
from gpubroker.hardware.report import UNREADABLE, Device, NodeReport, stated

_HOST_PATHS = {
    name: name for name in ("driver_version", "kmd_version", "cuda_version", "cuda_umd_version")
}
_MEMORY_PATHS = {"memory.total": "fb_memory_usage/total", "memory.used": "fb_memory_usage/used"}
_CARD_PATHS = {
    **_MEMORY_PATHS,
    "name": "product_name",
    "architecture": "product_architecture",
    "mig.mode.current": "mig_mode/current_mig",
    "compute_mode": "compute_mode",
    "gpu_recovery_action": "gpu_recovery_action",
    "reset_status.reset_required": "gpu_reset_status/reset_required",
    "remapped_rows.failure": "remapped_rows/remapped_row_failure",
}


def recognises(text: str) -> bool:
    return text.startswith("<")


def read(text: str, options: ImportOptions) -> Inventory:
    log = _parse(text)
    cards = log.findall("gpu")
    attached = stated(log.findtext("attached_gpus"))
    if not cards and attached != "0":
        raise InvalidInput("the XML lists no <gpu>; send all that nvidia-smi -q -x prints")
    notes = []
    if attached not in (None, str(len(cards))):
        notes.append(f"<attached_gpus> is {quoted(attached or '')}, yet the XML lists {len(cards)}")

    devices: list[Device] = []
    host = _values(log, _HOST_PATHS)
    ids = distinct_ids([(stated(card.findtext("uuid")), card.get("id")) for card in cards])
    for position, card in enumerate(cards):
        values = host | _values(card, _CARD_PATHS)
        device = nvidia.read_card(values, ids[position] or str(position), f"gpu[{position}]")
        if not nvidia.is_in_mig_mode(values):
            devices.append(device)
        elif instances := _mig_instances(card, device):
            devices += instances
        else:
            notes.append(nvidia.hidden_instances_note(device))
    return Inventory([NodeReport(options.node_name(), source="measured", gpus=(*devices,))], notes)


def _parse(text: str) -> Element:
    try:
        log = fromstring(text)
    except (ParseError, ValueError) as error:  # defusedxml's refusals are ValueErrors
        raise InvalidInput(f"the XML is cut off or damaged: {str(error)[:200]}") from None
    for element in log.iter():
        element.tag = element.tag.lower()
    if log.tag != "nvidia_smi_log":
        raise InvalidInput(f"this XML holds {quoted(log.tag)}, not the output of nvidia-smi -q -x")
    return log


def _values(element: Element, paths: dict[str, str]) -> dict[str, str]:
    found = {name: element.findtext(path) for name, path in paths.items()}
    return {name: text for name, text in found.items() if text is not None}


def _mig_instances(card: Element, parent: Device) -> list[Device]:
    instances = card.findall("mig_devices/mig_device")
    gpu_instances = [
        stated(instance.findtext("gpu_instance_id")) or f"at{position}"
        for position, instance in enumerate(instances)
    ]
    # Compute instances of one GPU instance each show all of its memory, which they must share.
    sharers = Counter(gpu_instances)
    devices = []
    for instance, gpu_instance in zip(instances, gpu_instances, strict=True):
        memory = Fields(_values(instance, _MEMORY_PATHS), "mig_device")
        compute_instance = stated(instance.findtext("compute_instance_id")) or "0"
        devices.append(
            replace(
                parent,
                id=f"MIG-{parent.id}/{gpu_instance}/{compute_instance}",
                vram_mib=(memory.mib("memory.total") or 0) // sharers[gpu_instance] or UNREADABLE,
                used_mib=memory.mib("memory.used"),
                mig=True,
            )
        )
    return devices
