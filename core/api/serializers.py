from typing import Any

from django.db.models import Model
from rest_framework.serializers import ModelSerializer

from core import journal
from gpubroker.errors import InvalidInput, unknown


class StrictSerializer[M: Model](ModelSerializer[M]):
    """A misspelt field is an error, never ignored."""

    def to_internal_value(self, data: Any) -> Any:
        for name in data if isinstance(data, dict) else ():
            if name not in self.fields:
                raise unknown("field", name, self.fields, name[:80])
            # The framework would look these up as they are, and PostgreSQL takes no NUL.
            for each in data[name] if isinstance(data[name], list) else ():
                if "\0" in f"{each}":
                    raise InvalidInput("a name cannot hold a NUL character", name)
        return super().to_internal_value(data)


class JournalledSerializer[M: Model](StrictSerializer[M]):
    def save(self, **kwargs: Any) -> M:
        before = journal.settings_of(self.instance) if isinstance(self.instance, Model) else None
        thing = super().save(**kwargs)
        journal.record_edit(self.context["view"].actor, thing, before)
        return thing
