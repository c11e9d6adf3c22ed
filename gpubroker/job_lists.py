"""Reads a YAML or JSON file of one job or many."""

from collections import Counter
from typing import Any

import yaml

from gpubroker.decoding import decode_json, decode_text
from gpubroker.errors import InvalidInput, quoted

# YAML would read 12.10 as 12.1, `no` as false and 1:30:00 as 5400. These stay as they are written.
_TEXT_FIELDS = {"command", "env", "name", "project", "sites", "exclude_sites", "outputs", "models"}
_TEXT_FIELDS |= {
    "checkpoint",
    "secrets",
    "path",
    "upload",
    "exclude_models",
    "vram",
    "cuda",
    "driver",
    "compute_capability",
    "version",
    "driver_version",
}
_MOST_VALUES = 2_000_000  # with aliases expanded


def read_jobs(data: bytes) -> list[dict[str, Any]]:
    text = decode_text(data)
    try:
        documents = [decode_json(text)]
    except InvalidInput:
        documents = _yaml_documents(text)
    jobs = [
        job
        for each in documents
        if each is not None
        for job in (each if isinstance(each, list) else [each])
    ]
    if not jobs or not all(isinstance(job, dict) for job in jobs):
        raise InvalidInput("expected a job's fields, such as `command`, or a list of jobs")
    return jobs


def _yaml_documents(text: str) -> list[Any]:
    loader = yaml.constructor.SafeConstructor()
    budget = iter(range(_MOST_VALUES))

    def value(node: yaml.Node, as_text: bool) -> Any:
        if next(budget, None) is None:
            raise InvalidInput(f"the file holds more than {_MOST_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [value(item, as_text) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return fields(node, as_text)
        return (
            node.value
            if as_text and not node.tag.endswith(":null")
            else loader.construct_object(node)
        )

    def fields(node: yaml.MappingNode, as_text: bool) -> dict[str, Any]:
        if id(node) not in merged:
            for name, times in Counter(f"{key.value}" for key, _ in node.value).items():
                if times > 1:
                    raise InvalidInput(
                        f"line {node.start_mark.line + 1}: {quoted(name)} is given twice"
                    )
            merged.add(id(node))
            loader.flatten_mapping(node)
        return {
            f"{k.value}": value(v, as_text or f"{k.value}" in _TEXT_FIELDS) for k, v in node.value
        }

    merged: set[int] = set()
    try:
        nodes = list(yaml.compose_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        return [value(node, as_text=False) for node in nodes]
    except (yaml.YAMLError, RecursionError) as error:
        raise InvalidInput("neither JSON nor YAML: " + " ".join(f"{error}".split())) from None
