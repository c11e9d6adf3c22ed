"""What is in the file store, for administrators. No page shows a file's contents."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from broker.admin.accounts import ForAdministrators
from broker.admin.base import Action
from broker.admin.panels import address, ago, link
from gpubroker.protocol.files import size_in_words
from jobs.files import retention
from jobs.models import FileSet, Job


@admin.register(FileSet)
class FileSetAdmin(ForAdministrators):
    list_display = ["id", "kind", "name", "of_job", "owner", "project", "files", "takes", "stored"]
    list_display += ["delete"]
    list_display_links = None
    has_pages = False
    list_filter = ["kind"]
    allowed_lookups = ["kind__exact"]
    list_select_related = ["owner", "project"]
    search_fields = ["name", "owner__username", "project__name"]
    ordering = ["-pk"]
    object_actions = [
        Action(
            "delete",
            "Delete",
            "The files are gone for good. Those that an unfinished job needs are refused.",
            lambda file_set, asked: retention.delete(file_set, asked.by),
            in_bulk=True,
        )
    ]

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_add_permission

    def lock_all(self, pks: list[int]) -> None:
        """Deleting takes the project's lock, which must come first."""

    @admin.display(description="Job")
    def of_job(self, file_set: FileSet) -> str:
        return link(address(Job, file_set.job_id), file_set.job_id) if file_set.job_id else ""

    @admin.display(description="Size", ordering="size")
    def takes(self, file_set: FileSet) -> str:
        return size_in_words(file_set.size)

    @admin.display(ordering="stored_at")
    def stored(self, file_set: FileSet) -> str:
        return ago(file_set.stored_at) if file_set.stored_at else "not all sent"

    @admin.display(description="")
    def delete(self, file_set: FileSet) -> str:
        return link(self.action_url("delete", file_set.pk), "Delete")
