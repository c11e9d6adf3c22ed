from typing import Any

from msgspec import Struct, to_builtins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import json_body
from core.api.schema import documented
from core.api.views import Endpoint
from gpubroker.formats.pilot import read_worker_node, read_worker_node_gpu
from sites.models import Site
from sites.pilots import store_gpu_report, store_host_report


class PilotAnswer(Struct):
    success: bool
    message: str
    data: dict[str, list[str]] | None = None


class PilotEndpoint(Endpoint[Site]):
    @documented(takes=dict[str, Any], gives=PilotAnswer)
    @action(["POST"], detail=False)
    def update_worker_node(self, request: Request) -> Response:
        """A host's CPUs and memory, as PanDA's pilot sends them."""
        return _answer(store_host_report(read_worker_node(json_body(request)), self.caller))

    @documented(takes=dict[str, Any], gives=PilotAnswer)
    @action(["POST"], detail=False)
    def update_worker_node_gpu(self, request: Request) -> Response:
        """A host's GPUs, as PanDA's pilot sends them."""
        return _answer(store_gpu_report(read_worker_node_gpu(json_body(request)), self.caller))

    def handle_exception(self, exc: Exception) -> Response:
        """The pilot looks for its own three keys, so they join our usual error."""
        response = super().handle_exception(exc)
        cause = response.data.error
        message = f"{cause.field}: {cause.message}" if cause.field else cause.message
        response.data = to_builtins(PilotAnswer(False, message)) | {"error": cause}
        return response


def _answer(sites: list[Site]) -> Response:
    names = [site.name for site in sites]
    message = f"stored for {', '.join(names)}" if names else "kept until the host's queue is known"
    return Response(PilotAnswer(True, message, {"sites": names}))
