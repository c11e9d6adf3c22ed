"""`nvidia-smi --query-gpu=... --format=csv`, with its header line."""

import csv
import re
from io import StringIO
from itertools import islice
from typing import NamedTuple

from gpubroker.errors import InvalidInput, quoted
from gpubroker.formats import nvidia
from gpubroker.formats.devices import check_gpu_count, distinct_ids
from gpubroker.formats.fields import Fields, is_json
from gpubroker.formats.inventory import ImportOptions, Inventory
from gpubroker.hardware.catalogue import squashed
from gpubroker.hardware.report import NodeReport, stated

COMMAND = (
    "nvidia-smi --format=csv --query-gpu="
    "index,uuid,name,memory.total,driver_version,compute_cap,mig.mode.current,count"
)

_MOST_LINES_ABOVE_HEADER = 10
_IDS = ("uuid", "pci.bus_id", "index")
# Any table may have these columns, so they identify the format only when there is no other.
_PLAIN_COLUMNS = {"name", "uuid", "index", "count", "serial", "timestamp"}
_OWN_COLUMN = re.compile(
    r"(memory|pci|mig|utilization|temperature|power)\.[\w.]+|(driver|kmd)_version|compute_cap"
)
_FACTS = ("name", "uuid", "memory.total", "driver_version", "compute_cap", "mig.mode.current")
# Found by their letters alone, so that a retyped header such as "Driver Version" still counts.
_SPELLINGS = {
    **{squashed(name): name for name in (*_FACTS, *_IDS, "memory.used", "kmd_version")},
    **{squashed(name): name for name in nvidia.HEALTH_FIELDS},
    "gpuname": "name",
    "gpuuuid": "uuid",
    "gpubusid": "pci.bus_id",
}

Row = dict[str, str]


class _Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]


_LEAST_MIB = 2000  # any real size that has lost a digit is below this, up to 20 GB


def recognises(text: str) -> bool:
    return not is_json(text) and _find_header(text) is not None


def read(text: str, options: ImportOptions) -> Inventory:
    header = _find_header(text)
    if header is None:
        raise InvalidInput(f"no header line names the columns; run {COMMAND}")
    if not {"name", "memory.total"}.intersection(header.columns):
        raise InvalidInput(f"the CSV has neither a name nor a memory.total column; run {COMMAND}")
    rows = _rows(text, header)
    _check_all_are_listed(rows)
    notes = [] if text.rstrip(" ").endswith(("\n", "\r")) else _check_last_value(rows, header)

    devices = []
    for (line, row), device_id in zip(rows.items(), _ids(list(rows.values())), strict=True):
        device = nvidia.read_card(row, device_id, f"line {line}")
        if nvidia.is_in_mig_mode(row):
            notes.append(nvidia.hidden_instances_note(device) + "; nvidia-smi -q -x shows them")
        else:
            devices.append(device)
    return Inventory([NodeReport(options.node_name(), source="measured", gpus=(*devices,))], notes)


def _find_header(text: str) -> _Header | None:
    lines = enumerate(StringIO(text[:65_536], newline=None), start=1)
    for number, line in islice(lines, _MOST_LINES_ABOVE_HEADER + 1):
        delimiter = max(",;\t", key=line.count)
        columns = [_column(cell) for cell in line.split(delimiter)]
        named = set(columns) - {""}
        is_plain = "name" in named and named <= _PLAIN_COLUMNS
        is_other_text = "--query-gpu" in line or ":" in line  # the command itself, or YAML
        if not is_other_text and (is_plain or any(map(_OWN_COLUMN.fullmatch, named))):
            return _Header(number, delimiter, columns)
    return None


def _column(cell: str) -> str:
    """`memory.total [MiB]` is the column `memory.total`."""
    name = cell.partition("[")[0].strip().strip('"').strip().lower()
    return _SPELLINGS.get(squashed(name), name)


def _rows(text: str, header: _Header) -> dict[int, Row]:
    """The cards, by line number."""
    lines = StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    rows: dict[int, Row] = {}
    try:
        for cells in reader:
            if reader.line_num > header.line and "".join(cells).strip():
                rows[reader.line_num] = _row(cells, header, reader.line_num)
                check_gpu_count(len(rows))
    except csv.Error as error:
        raise InvalidInput(f"line {reader.line_num} is not CSV: {error}") from None
    return rows


def _row(cells: list[str], header: _Header, line: int) -> Row:
    width = len(header.columns)
    if len(cells) < width or "".join(cells[width:]).strip():
        raise InvalidInput(
            f"line {line} is cut off or damaged: it has {len(cells)} values for {width} columns, "
            f"and starts {quoted(cells[0])}"
        )
    if [_column(cell) for cell in cells[:width]] == header.columns:
        raise InvalidInput(f"line {line} repeats the header; send one sample of one node")
    row = {column: cell.strip() for column, cell in zip(header.columns, cells, strict=False)}
    if row.get("name") == "":  # nvidia-smi leaves no value blank; a spreadsheet's total row does
        raise InvalidInput(f"line {line} is cut off or is not a GPU: its name is blank")
    if "compute_cap" in row:  # a spreadsheet may have given it a decimal comma
        row["compute_cap"] = row["compute_cap"].replace(",", ".")
    return row


def _check_all_are_listed(rows: dict[int, Row]) -> None:
    if not rows:
        raise InvalidInput("the CSV is cut off: it has a header and no GPU")
    for line, row in rows.items():
        count = Fields(row, f"line {line}").number("count")
        if count is not None and count > len(rows):
            raise InvalidInput(f"the CSV is cut off: it counts {count} GPUs and lists {len(rows)}")


def _check_last_value(rows: dict[int, Row], header: _Header) -> list[str]:
    """nvidia-smi ends every line, so a file that stops in mid-line may have lost its end."""
    column = header.columns[-1]
    if column not in _FACTS:
        return []
    *earlier, last = (row[column] for row in rows.values())
    has_lost_digits = column == "memory.total" and last.isdecimal() and last not in earlier
    if (
        not last
        or (has_lost_digits and int(last[:9]) < _LEAST_MIB)
        or any(value != last and value.startswith(last) for value in earlier)
    ):
        raise InvalidInput(f"line {max(rows)} is cut off: its {column} is {quoted(last)}")
    return [f"the last line has no line break; check that its {column}, {quoted(last)}, is whole"]


def _ids(rows: list[Row]) -> list[str]:
    candidates = [[stated(row.get(column)) for column in _IDS] for row in rows]
    ids = distinct_ids(candidates)
    is_repeated = any(any(card) and not own for card, own in zip(candidates, ids, strict=True))
    seconds = {row.get("timestamp", "").partition(".")[0] for row in rows}
    if is_repeated or (len(seconds) > 1 and not any(ids)):
        raise InvalidInput("the CSV lists a GPU more than once; send one sample of one node")
    return [own or str(position) for position, own in enumerate(ids)]
