"""Counts a node's devices, from its labels and the resources that device plugins advertise."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from gpubroker.errors import quoted
from gpubroker.formats.devices import check_gpu_count, copies
from gpubroker.formats.inventory import ImportOptions
from gpubroker.formats.kubernetes import labels
from gpubroker.formats.kubernetes.node import Node
from gpubroker.hardware.report import UNREADABLE, Device

_NVIDIA = "nvidia.com/gpu"
_MIG = "nvidia.com/mig-"
_VOLCANO_NUMBER = "volcano.sh/gpu-number"
_VOLCANO_UNHEALTHY = "volcano.sh/gpu-unhealthy-ids"

_PROFILE = r"(?:(?P<compute>[0-9])c\.)?(?P<slices>[1-9])g\.[0-9]{1,4}gb(?:[.+-](?:me|gfx|all))*"
_MIG_KEY = re.compile(rf"{re.escape(_MIG)}(?P<profile>{_PROFILE})(?:\.count|\.shared)?")
_MIG_PRODUCT = re.compile(rf"-mig-(?P<profile>{_PROFILE})")
_AMD_RESOURCE = re.compile(r"amd\.com/(gpu|[a-z]px_nps[0-9])")


class _Supply(NamedTuple):
    """Devices, with time-slicing replicas divided out."""

    installed: int
    usable: int


def read_gpus(node: Node, options: ImportOptions) -> tuple[Device, ...] | None:
    cloud = labels.cloud_card(node.labels)
    advertised = any("gpu" in name or name.startswith(_MIG) for name in node.resources())
    if (
        cloud.model
        and node.capacity
        and not (advertised or options.accelerators or labels.cloud_count(node.labels))
    ):
        node.notes.append("it advertises no GPU yet, so its GPUs are unknown")
        return None
    is_amd_instance = cloud.vendor == "AMD"
    devices = [
        *_nvidia(node, Device() if is_amd_instance else cloud, options),
        *_amd(node, cloud if is_amd_instance else Device(), options),
    ]
    if devices or node.notes:  # a note says why cards that exist are not offered
        return tuple(devices)
    if unread := sorted(
        name for name in node.resources() if "gpu" in name and node.installed(name)
    ):
        node.notes.append(f"the resource {quoted(unread[0])} is not read, so its GPUs are unknown")
        return None
    # Only a whole status shows that there are none; a file that was trimmed or cut does not.
    is_pending = (node.labels.text("nvidia.com/gpu.present") or "").lower() == "true"
    return () if node.capacity and node.allocatable and not is_pending else None


def _nvidia(node: Node, cloud: Device, options: ImportOptions) -> list[Device]:
    card = labels.nvidia_card(node.labels, cloud)
    supply = _supply(node, _NVIDIA)
    count = node.labels.number(f"{_NVIDIA}.count")

    # The `single` strategy, and GKE's partitions: the ordinary resource counts instances.
    if in_product := _MIG_PRODUCT.search((card.model or "").lower()):
        return _instances(card, in_product["profile"], count, supply, options)
    if size := node.labels.text("cloud.google.com/gke-gpu-partition-size"):
        instance = replace(card, vram_mib=None)
        return _instances(instance, size.lower(), None, supply, options)

    instances = _mixed_instances(node, card, options)
    if node.labels.number(f"{_NVIDIA}.replicas") == 0:  # every card is in MIG mode
        if not instances:
            node.notes.append("its cards are in MIG mode and show no instance, so none is offered")
        return instances
    if instances:
        # `gpu.count` includes the divided cards, so only the resource tells how many are whole.
        if supply is None and not node.resources():
            node.notes.append(
                "labels alone do not say how many cards are whole, so none is offered"
            )
        return _devices(card, supply.installed if supply else 0, supply) + instances

    if number := int(node.installed(_VOLCANO_NUMBER) or 0):
        return _volcano(node, card, number)
    if count is None and cloud != Device():
        count = labels.cloud_count(node.labels) or None
    if count is None and supply and _is_shared_unknown_times(node, card):
        node.notes.append("its GPUs are time-sliced an unknown number of times, so one is offered")
        count = min(supply.installed, 1)
    if count is not None and supply and supply.installed > count:
        node.notes.append(f"it advertises {supply.installed} GPUs, and its labels describe {count}")
    return _counted(card, count, supply, options)


def _is_shared_unknown_times(node: Node, card: Device) -> bool:
    is_shared = (card.model or "").lower().endswith("-shared")
    return is_shared and node.labels.number(f"{_NVIDIA}.replicas") is None


def _mixed_instances(node: Node, card: Device, options: ImportOptions) -> list[Device]:
    """The `mixed` strategy: each profile is a resource with labels of its own."""
    keys = (key for key in (*node.labels, *node.resources()) if key.startswith(_MIG))
    profiles = {found["profile"] for key in keys if (found := _MIG_KEY.fullmatch(key))}
    devices: list[Device] = []
    for profile in sorted(profiles):
        resource = _MIG + profile
        instance = replace(
            card,
            model=node.labels.text(f"{resource}.product") or card.model,
            vram_mib=labels.nvidia_memory(node.labels, resource),
        )
        count = node.labels.number(f"{resource}.count")
        devices += _instances(instance, profile, count, _supply(node, resource), options)
        check_gpu_count(len(devices))
    return devices


def _instances(
    instance: Device,
    profile: str,
    count: int | None,
    supply: _Supply | None,
    options: ImportOptions,
) -> list[Device]:
    # A compute instance shows all the memory of the GPU instance that it shares.
    parts = re.fullmatch(_PROFILE, profile)
    if parts and parts["compute"] and isinstance(instance.vram_mib, int):
        share = instance.vram_mib * int(parts["compute"]) // int(parts["slices"])
        instance = replace(instance, vram_mib=share)
    return [
        replace(device, id=f"MIG-{profile}-{position}", mig=True)
        for position, device in enumerate(_counted(instance, count, supply, options))
    ]


def _volcano(node: Node, card: Device, number: int) -> list[Device]:
    if card.vram_mib is None and (total := node.installed("volcano.sh/gpu-memory")):
        card = replace(card, vram_mib=int(total // number))
    unhealthy = node.annotations.texts(_VOLCANO_UNHEALTHY)
    if not unhealthy:
        return _devices(card, number, _supply(node, _VOLCANO_NUMBER))
    devices = copies(card, number)
    if strays := set(unhealthy) - {str(position) for position in range(number)}:
        node.notes.append(
            f"{_VOLCANO_UNHEALTHY} names {quoted(min(strays))}, which is no GPU's index"
        )
    return [
        replace(d, healthy=str(position) not in unhealthy) for position, d in enumerate(devices)
    ]


def _amd(node: Node, cloud: Device, options: ImportOptions) -> list[Device]:
    resources = sorted(filter(_AMD_RESOURCE.fullmatch, node.resources()))
    if not (resources or cloud.vendor or any("amd.com/gpu." in key for key in node.labels)):
        return []
    card = labels.amd_card(node.labels, cloud)
    devices = []
    for resource in resources:
        # A partition's resource, such as `cpx_nps4`, must not be given the whole card's memory.
        is_whole = resource.endswith("/gpu") or "spx" in resource
        device = card if is_whole else replace(card, vram_mib=UNREADABLE)
        devices += _counted(device, None, _supply(node, resource), options)
    if resources:
        return devices
    count = labels.amd_count(node.labels) or (cloud.vendor and labels.cloud_count(node.labels))
    return _counted(card, count or None, None, options)


def _supply(node: Node, resource: str) -> _Supply | None:
    # A plugin that renames its shared resource leaves the plain one behind, at zero.
    names = [name for name in (resource, f"{resource}.shared") if node.installed(name) is not None]
    if not names:
        return None
    sharing = (f"{resource}.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
    replicas = max(node.labels.number(label) or 1 for label in sharing)
    installed = usable = 0
    for name in names:
        is_shared = name != resource or len(names) == 1 or not node.installed(names[1])
        installed += int(node.installed(name) or 0) // (replicas if is_shared else 1)
        usable += int(node.usable(name) or 0) // (replicas if is_shared else 1)
    return _Supply(installed, usable)


def _counted(
    card: Device, count: int | None, supply: _Supply | None, options: ImportOptions
) -> list[Device]:
    """The labels' count, else the resource's, else the one declared with the import."""
    if count is None and supply is not None:
        count = supply.installed
    if count is None and (card.model or card.vram_mib):
        declared = options.accelerator_for(card.model)
        return copies(replace(card, model=card.model or declared.type), declared.count)
    return _devices(card, count or 0, supply)


def _devices(card: Device, count: int, supply: _Supply | None) -> list[Device]:
    """Kubernetes says how many devices are unhealthy but not which, so the last ones stand in."""
    check_gpu_count(count)
    healthy = min(count, supply.usable) if supply else count
    return [card] * healthy + [replace(card, healthy=False)] * (count - healthy)
