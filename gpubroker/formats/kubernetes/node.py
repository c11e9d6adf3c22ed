"""The parts of a Kubernetes Node that describe its hardware."""

import re
from dataclasses import dataclass, field
from decimal import Decimal

from gpubroker.errors import quoted
from gpubroker.formats.fields import Fields

_EMPTY = Fields({})
_QUANTITY = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?(?:[eE][+-]?[0-9]{1,2})?)([A-Za-z]{0,2})")
_MULTIPLIERS = {
    "": Decimal(1),
    "m": Decimal("0.001"),
    "K": Decimal(1000),
    **{prefix: Decimal(1000**power) for power, prefix in enumerate("kMGTPE", start=1)},
    **{f"{prefix}i": Decimal(1024**power) for power, prefix in enumerate("kmgtpe", start=1)},
}


@dataclass(frozen=True)
class Node:
    name: str
    labels: Fields
    annotations: Fields = _EMPTY
    capacity: Fields = _EMPTY
    allocatable: Fields = _EMPTY
    cpu_arch: str | None = None
    unavailable: str | None = None
    notes: list[str] = field(default_factory=list)

    def resources(self) -> set[str]:
        return {*self.capacity, *self.allocatable}

    def installed(self, resource: str) -> float | None:
        return _quantity(resource, self.capacity, self.allocatable)

    def usable(self, resource: str) -> float | None:
        """What is installed, less what the system reserves and the devices found unhealthy."""
        return _quantity(resource, self.allocatable, self.capacity)


def _quantity(resource: str, *tables: Fields) -> float | None:
    for table in tables:
        if text := table.text(resource):
            if parts := _QUANTITY.fullmatch(text):
                # Letter case tells milli from mega; the binary suffixes need no such care.
                suffix = parts[2] if len(parts[2]) < 2 else parts[2].lower()
                if suffix in _MULTIPLIERS:
                    return float(Decimal(parts[1]) * _MULTIPLIERS[suffix])
            raise table.error(resource, f"expected a quantity such as 64Gi, not {quoted(text)}")
    return None
