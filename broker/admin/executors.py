from django.contrib import admin

from broker.admin.base import Action, ScopedAdmin, SiteFilter
from broker.admin.panels import ago, badge, joined, link
from sites import executors
from sites.models import Executor

RESET_ADVICE = "The next to start under this name is enrolled, so stop the wrong one first."


@admin.register(Executor)
class ExecutorAdmin(ScopedAdmin):
    list_display = ["name", "site", "host", "enrolled", "last_heard", "refused", "reset"]
    list_display_links = None
    list_filter = [SiteFilter]
    search_fields = ["node_name", "host"]
    ordering = ["site_id", "node_name"]
    has_pages = False
    object_actions = [
        Action(
            "reset",
            "Reset",
            RESET_ADVICE,
            lambda executor, asked: executors.reset(executor.site, executor.node_name, asked.by),
            in_bulk=True,
        )
    ]

    def name(self, executor: Executor) -> str:
        return (executor.node_name or "(the gateway)") + " (pilot)" * executor.is_pilot

    def enrolled(self, executor: Executor) -> str:
        return ago(executor.enrolled_at)

    def last_heard(self, executor: Executor) -> str:
        return ago(executor.seen_at)

    def refused(self, executor: Executor) -> str:
        return executor.recent_clash and joined(
            [badge("name clash"), f"from {executor.clash}"], " "
        )

    @admin.display(description="")
    def reset(self, executor: Executor) -> str:
        return link(self.action_url("reset", executor.pk), "Reset")
