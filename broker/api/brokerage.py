from msgspec import Struct
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from broker import timings
from broker.brokerage.explanations import explain_job, explain_request
from broker.brokerage.passes import run_pass
from core.api.bodies import json_body
from core.api.schema import documented
from core.api.views import Endpoint
from gpubroker.protocol.explanations import Explanation
from jobs.api.jobs import JobLookup
from jobs.lifecycle import dependencies
from jobs.lifecycle.actions import unpark_due
from jobs.lifecycle.leases import sweep
from jobs.models import Job
from jobs.requirements.request import JobRequest
from jobs.submission import Checker


class Brokered(Struct):
    placed: int


class MatchEndpoint(Endpoint[Job]):
    @documented(takes=JobRequest, gives=Explanation)
    def create(self, request: Request) -> Response:
        """Where this job would go, or why it would wait. Nothing is stored."""
        return Response(
            explain_request(Checker(self.caller).matchable(json_body(request)), self.caller)
        )


class ExplainEndpoint(JobLookup):
    @documented(gives=Explanation)
    @action(["GET"], detail=True)
    def explain(self, request: Request, pk: str) -> Response:
        """Why the job waits, or why the other sites were passed over."""
        return Response(explain_job(self.get_object(), self.caller))


class BrokerageEndpoint(Endpoint[Job]):
    @documented(gives=Brokered)
    @action(["POST"], detail=False)
    def run(self, request: Request) -> Response:
        """Wait for any pass that is under way, then place all that can be placed now."""
        self.require_admin()
        sweep()
        unpark_due()
        dependencies.resolve()
        placed = run_pass().placed
        timings.save()
        return Response(Brokered(placed))
