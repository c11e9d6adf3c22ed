"""What nvidia-smi says of one card, under the names that `--query-gpu` gives its fields."""

from collections.abc import Mapping

from gpubroker.formats.fields import Fields
from gpubroker.hardware.report import UNREADABLE, Device

HEALTH_FIELDS = (
    "gpu_recovery_action",
    "reset_status.reset_required",
    "remapped_rows.failure",
    "compute_mode",
)
_FAULTS = ("unknown error", "gpu requires reset", "gpu is lost")


def read_card(values: Mapping[str, str], device_id: str, where: str) -> Device:
    card = Fields({key: text.partition("[Deprecated")[0] for key, text in values.items()}, where)
    return Device(
        id=device_id,
        vendor="NVIDIA",
        model=card.text("name"),
        vram_mib=(card.mib("memory.total") or UNREADABLE) if "memory.total" in card else None,
        used_mib=card.mib("memory.used"),
        microarchitecture=card.text("architecture"),
        compute_capability=card.text("compute_cap"),
        # Driver 610 renamed both versions.
        cuda=card.text("cuda_umd_version", "cuda_version"),
        driver=card.text("kmd_version", "driver_version"),
        healthy=not (card.text("gpu_recovery_action") or _is_faulty(values)),
    )


def is_in_mig_mode(values: Mapping[str, str]) -> bool:
    return _says(values, "mig.mode.current", "enabled")


def hidden_instances_note(card: Device) -> str:
    return f"GPU {card.id} is in MIG mode and the file shows no instance, so it is not offered"


def _is_faulty(values: Mapping[str, str]) -> bool:
    return (
        _says(values, "reset_status.reset_required", "yes")
        or _says(values, "remapped_rows.failure", "yes", "1")
        or _says(values, "compute_mode", "prohibited")
        or _says(values, "name", *_FAULTS)
        or _says(values, "memory.total", *_FAULTS)
    )


def _says(values: Mapping[str, str], field: str, *words: str) -> bool:
    return values.get(field, "").strip().strip("[]").lower() in words
