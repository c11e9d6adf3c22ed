"""What a reader is given besides the file, and what it yields."""

from dataclasses import dataclass, field
from typing import Literal

from gpubroker.decoding import Name, convert
from gpubroker.errors import InvalidInput, in_field
from gpubroker.hardware.names import read_name
from gpubroker.hardware.report import Accelerator, NodeReport

SiteState = Literal["online", "draining", "offline"]


@dataclass(frozen=True)
class ImportOptions:
    node: str | None = None  # for files that name none
    partition: str | None = None  # Slurm only
    accelerators: tuple[Accelerator, ...] = ()  # for files that give no count

    def node_name(self) -> str:
        if not self.node:
            raise InvalidInput("this file does not name its node, so give the name", "node")
        with in_field("node"):
            return convert(self.node, Name)

    def accelerator_for(self, model: str | None) -> Accelerator:
        """The declaration that counts a model which the file names and does not count."""
        for accelerator in self.accelerators:
            if model is None or _same_card(accelerator.type, model):
                return accelerator
        raise InvalidInput(
            "the file does not say how many GPUs this node has; "
            f"declare the accelerator type={(model or 'MODEL')[:80]},count=N"
        )


def _same_card(first: str, second: str) -> bool:
    one, other = read_name(first), read_name(second[:255])
    return one.card is other.card and (one.card is not None or one.words == other.words)


@dataclass(frozen=True)
class SiteDeclaration:
    """What a CRIC queue says of itself. None means that the file does not say."""

    name: str
    gpu_capable: bool
    gpu_only: bool
    state: SiteState | None = None
    facility: str | None = None


@dataclass(frozen=True)
class Inventory:
    nodes: list[NodeReport] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the person importing should know
    sites: list[SiteDeclaration] = field(default_factory=list)
    node_map: dict[str, str] | None = None
