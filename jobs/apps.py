from django.apps import AppConfig
from django.db.models.signals import post_migrate, pre_delete


class JobsConfig(AppConfig):
    name = "jobs"

    def ready(self) -> None:
        from jobs.admissions import keep_trusted_site
        from jobs.files.store import mark_store
        from jobs.lifecycle.actions import keep_busy_node, keep_placement_while_busy
        from sites.actions import changing_placement, removing_node

        removing_node.connect(keep_busy_node)
        changing_placement.connect(keep_placement_while_busy)
        pre_delete.connect(keep_trusted_site, "sites.Site")
        post_migrate.connect(mark_store, self)
