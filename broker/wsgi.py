import gc
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any, cast

from django.core import signals
from django.core.cache import close_caches
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, connection, reset_queries
from django.urls import get_resolver
from django.utils.module_loading import import_string

_TRUSTED_FOR_S = 0.1
_thread = threading.local()

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "broker.settings")
_django = get_wsgi_application()
get_resolver().check()  # imports every view now, so that the first request does not
# Each of these costs every request some time. We use none of Django's caches, and log no queries.
signals.request_started.disconnect(reset_queries)
signals.request_started.disconnect(close_old_connections)
signals.request_finished.disconnect(close_caches)
signals.request_finished.disconnect(close_old_connections)
gc.freeze()  # so that collections do not walk Django again and again


def application(environ: Any, start_response: Any) -> Iterable[bytes]:
    """The server sends a list in one write, where it would stream anything else in chunks."""
    # This has Django test the connection before its next use. One that worked just now is spared.
    if time.monotonic() > getattr(_thread, "trusted_until", 0):
        close_old_connections()
    response: Any = _django(environ, start_response)
    _thread.trusted_until = time.monotonic() + _TRUSTED_FOR_S if response.status_code < 500 else 0
    if getattr(response, "streaming", True):
        return cast(Iterable[bytes], response)
    with closing(response):
        content, response.content = response.content, b""  # it lingers in a reference cycle
    return [content]


def _repeat(action: Callable[[], None], every_s: float) -> None:
    while True:
        try:
            action()
        except Exception as error:
            logging.getLogger(__name__).warning(
                "%s failed: %s", threading.current_thread().name, error
            )
            connection.close()
        time.sleep(every_s)


# These are imported late, since they need the models.
_CHORES = {
    # Leases do not lapse while no web process is there to renew them.
    "heartbeat": (partial(import_string("core.heartbeats.beat"), "web"), 1),
    "cache": (import_string("broker.brokerage.cache.keep_warm"), 2),
    "sweeper": (import_string("jobs.files.retention.sweep"), 2),
}
for _name, _arguments in _CHORES.items():
    threading.Thread(target=_repeat, args=_arguments, name=_name, daemon=True).start()
