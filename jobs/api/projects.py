from django.contrib.auth.models import User
from django.db.models import QuerySet
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.bodies import json_body
from core.api.serializers import JournalledSerializer
from core.api.views import Endpoint
from gpubroker.errors import InvalidInput
from jobs.models import DEFAULT_PROJECT, Project
from sites.models import Site


class ProjectSerializer(JournalledSerializer[Project]):
    members = serializers.SlugRelatedField(
        slug_field="username", many=True, required=False, queryset=User.objects.all()
    )
    trusted_sites = serializers.SlugRelatedField(
        slug_field="name", many=True, required=False, queryset=Site.objects.all()
    )
    stored_bytes = serializers.IntegerField(read_only=True)

    class Meta:
        model = Project
        exclude = ["id"]

    def validate_name(self, name: str) -> str:
        if isinstance(self.instance, Project) and self.instance.name == DEFAULT_PROJECT != name:
            raise InvalidInput(
                "administrators submit to this project, so it keeps its name", "name"
            )
        return name


class ProjectEndpoint(mixins.ListModelMixin, mixins.RetrieveModelMixin, Endpoint[Project]):
    """A project has members, a weight for fair share, and quotas."""

    serializer_class = ProjectSerializer
    lookup_field = ordering = "name"
    noun = "project"

    def get_queryset(self) -> QuerySet[Project]:
        projects = Project.objects.visible_to(self.caller).select_related("storage")
        return projects.prefetch_related("members", "trusted_sites")

    def create(self, request: Request) -> Response:
        self.require_admin()
        return self.created(request)

    def partial_update(self, request: Request, name: str) -> Response:
        self.require_admin()
        return self.patched(self.get_object(), json_body(request))
