"""Whatever the bytes, a reader gives reports that can be stored, or InvalidInput."""

import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from gpubroker.errors import InvalidInput
from gpubroker.formats import READERS
from gpubroker.hardware.report import normalised
from tests.formats.support import EXAMPLES, JSON_EXAMPLES, read

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
formats = st.sampled_from([None, *READERS])
odd_values = st.sampled_from(
    [None, True, -1, 1.5, 10**30, "", "N/A", "9" * 5000, "a\x00", [], [None], [[]], {}, {"": {}}]
)


def check(content, format_name):
    try:
        inventory = read(content, format_name)
    except InvalidInput as error:
        message = str(error)
    else:
        assert [normalised(node) for node in inventory.nodes] == inventory.nodes
        return
    assert 0 < len(message) < 1000


def places(data):
    """Every container and key in decoded JSON."""
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from places(data[key])


@seeded
@given(st.binary(max_size=60) | odd_values.map(json.dumps), formats)
def test_any_bytes(content, format_name):
    check(content, format_name)


@seeded
@given(st.sampled_from(sorted(EXAMPLES.values())), st.data())
def test_a_damaged_file(example, data):
    name, text = example
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.integers(0, 20))
    damaged = text[:start] + data.draw(st.text("\x00\n\r\"',:*&-[{<9é", max_size=4)) + text[end:]
    check(damaged, data.draw(st.sampled_from([None, name])))


@seeded
@given(st.sampled_from(sorted(JSON_EXAMPLES)), odd_values, st.data())
def test_a_value_of_the_wrong_kind(name, value, data):
    document = copy.deepcopy(JSON_EXAMPLES[name])
    found = list(places(document))
    container, key = found[data.draw(st.integers(0, len(found) - 1))]
    container[key] = value
    check(document, name)
