"""YAML as lists, dicts and text, built straight from libyaml's events.

`yaml.safe_load` does not suit an upload: its C form overflows the stack on deep nesting, it
follows aliases, it reads the version `12.10` as 12.1, and it is several times slower.
"""

from collections.abc import Iterator

import yaml

from gpubroker.decoding import MOST_VALUES, too_many_values
from gpubroker.errors import InvalidInput
from gpubroker.formats.fields import check_length

_DEEPEST = 64


def decode_yaml(text: str) -> list[object]:
    """One value for each document."""
    if text.count("- ") + text.count(": ") + text.count("? ") > MOST_VALUES:
        raise too_many_values()  # one line can open many lists
    events = yaml.parse(text, Loader=yaml.CBaseLoader)
    try:
        return [
            _value(next(events), events, 0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise InvalidInput(f"the YAML is cut off or damaged: {cause[:300]}") from None


def _value(event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> object:
    if isinstance(event, yaml.ScalarEvent):
        return event.value
    if isinstance(event, yaml.AliasEvent):
        raise InvalidInput("the YAML has an alias (*name); send it as kubectl writes it")
    if depth == _DEEPEST:
        raise InvalidInput("the YAML is nested too deeply")
    if isinstance(event, yaml.SequenceStartEvent):
        items = []
        while not isinstance(item := next(events), yaml.SequenceEndEvent):
            items.append(_value(item, events, depth + 1))
            check_length(items)
        return items
    mapping = {}
    while isinstance(key := next(events), yaml.ScalarEvent):
        if key.value in mapping:
            raise InvalidInput("the YAML repeats a key; put a line of --- between documents")
        mapping[key.value] = _value(next(events), events, depth + 1)
    if not isinstance(key, yaml.MappingEndEvent):
        raise InvalidInput("the YAML has a key that is not plain text")
    return mapping
