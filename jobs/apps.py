from django.apps import AppConfig


class JobsConfig(AppConfig):
    name = "jobs"

    def ready(self) -> None:
        from jobs.lifecycle.actions import keep_busy_node, keep_placement_while_busy
        from sites.actions import changing_placement, removing_node

        removing_node.connect(keep_busy_node)
        changing_placement.connect(keep_placement_while_busy)
