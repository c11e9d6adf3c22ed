from importlib import import_module

from django.contrib.admin import apps


class AdminConfig(apps.SimpleAdminConfig):
    default_site = "broker.admin.site.BrokerAdminSite"

    def ready(self) -> None:
        super().ready()
        for pages in (
            "accounts",
            "files",
            "executors",
            "gpus",
            "jobs",
            "journal",
            "nodes",
            "sites",
        ):
            import_module(f"broker.admin.{pages}")
