from typing import Any

from django.http import HttpRequest
from django.urls import reverse

_FOR_MANAGERS = [
    ("Overview", "dashboard", "index"),
    ("Sites", "domain", "sites_site_changelist"),
    ("Nodes", "dns", "sites_node_changelist"),
    ("GPUs", "memory", "sites_gpu_changelist"),
    ("Executors", "smart_toy", "sites_executor_changelist"),
    ("Jobs", "list_alt", "jobs_job_changelist"),
    ("Where would this run?", "travel_explore", "match"),
    ("Tokens", "key", "broker_token_changelist"),
    ("Journal", "history", "core_entry_changelist"),
]
_FOR_ADMINISTRATORS = [
    ("Projects", "groups", "jobs_project_changelist"),
    ("Files", "folder", "jobs_fileset_changelist"),
    ("Users", "person", "auth_user_changelist"),
]


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    pages = _FOR_MANAGERS + _FOR_ADMINISTRATORS * bool(request.user.is_superuser)
    return [
        {
            "items": [
                {"title": t, "icon": icon, "link": reverse(f"admin:{name}")}
                for t, icon, name in pages
            ]
        }
    ]
