"""What holds for every format."""

import pytest

from gpubroker.errors import InvalidInput
from gpubroker.formats import READERS, ImportOptions, read_file
from tests.formats.support import CSV, EXAMPLES, JSON_EXAMPLES, read, refusal

each_example = pytest.mark.parametrize(("name", "text"), EXAMPLES.values(), ids=EXAMPLES)

WAYS_TO_SAVE = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: "\n\n" + text.replace("\n", "\n\n"),
    "no last line break": str.rstrip,
    "from a terminal": lambda text: "[root@wrk-1 ~]# tool --json\nWARNING: low power\n\n" + text,
}


def test_every_format_has_an_example():
    assert {name for name, _ in EXAMPLES.values()} == set(READERS)


@each_example
def test_the_format_is_recognised(name, text):
    assert read_file(text.encode(), ImportOptions("wrk-1"))[0] == name


@each_example
@pytest.mark.parametrize("save", WAYS_TO_SAVE.values(), ids=WAYS_TO_SAVE)
def test_the_way_a_file_is_saved_changes_nothing(name, text, save):
    assert read(save(text)).nodes == read(text).nodes
    assert read(save(text)).sites == read(text).sites
    assert read(save(text)).node_map == read(text).node_map


def with_upper_case_keys(data):
    if isinstance(data, dict):
        return {key.upper(): with_upper_case_keys(value) for key, value in data.items()}
    return [with_upper_case_keys(item) for item in data] if isinstance(data, list) else data


@pytest.mark.parametrize("name", ["kubernetes", "slurm", "rocm-smi", "amd-smi", "cric"])
def test_the_letter_case_of_keys_changes_nothing(name):
    assert read(with_upper_case_keys(JSON_EXAMPLES[name])) == read(JSON_EXAMPLES[name])


@each_example
def test_a_file_cut_at_any_byte_is_refused_or_loses_no_gpu(name, text):
    def essentials(inventory):
        return [(node.node, node.gpus, node.unavailable) for node in inventory.nodes]

    whole = essentials(read(text))
    for length in range(len(text)):
        try:
            inventory = read(text[:length])
        except InvalidInput:
            continue
        assert essentials(inventory) == whole, text[:length]


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("=====NVSMI LOG=====\n\nDriver Version : 550.90.07\n", "run nvidia-smi -q -x"),
        ("Mon Jan 4\n+----+\n| NVIDIA-SMI 550.90.07 |\n", "run nvidia-smi -q -x"),
        ("GPU 0: Tesla T4 (UUID: GPU-aa)\n", "run nvidia-smi -q -x"),
        ("Failed to initialize NVML: Driver/library version mismatch", "once the driver works"),
        ("0, Tesla T4, 15360\n", "run nvidia-smi --format=csv --query-gpu="),
        ("==== ROCm System Management Interface ====\n", "run rocm-smi --json"),
        ("GPU: 0\n    ASIC:\n", "run amd-smi static --json"),
        ("NodeName=s1 Gres=gpu:2\n", "run scontrol show nodes --json"),
        ("PARTITION AVAIL NODES STATE NODELIST\ngpu up 2 idle s[1-2]\n", "run scontrol show"),
        ('{"sinfo": []}', "run scontrol show nodes --json"),
        ("Name:  k1\nRoles:  <none>\nLabels:  a.io/b=c\n", "run kubectl get nodes -o json"),
        ("NAME  STATUS  ROLES  AGE\nk1  Ready  <none>  3d\n", "run kubectl get nodes -o json"),
        ('DetectedGPUs="GPU-aa, GPU-bb"\n', "run nvidia-smi -q -x or amd-smi"),
    ],
)
def test_a_file_that_is_not_read_gets_the_command_to_run(text, command):
    assert command in refusal(text)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (" \n", {}, "the file is empty"),
        (b"\x1f\x8b\x08\xff", {}, "not UTF-8"),
        ('Output:\n{"nodes": []}', {}, "other text above it; remove 'Output:'"),
        ("Dear all,\n", {}, "not recognised"),
        ('{"nodes": [{"name"', {}, "not valid JSON"),
        (CSV, {"node": None}, "node: this file does not name its node"),
        (CSV, {"node": "a/b"}, "node: use letters"),
        (CSV, {"format_name": "slurn"}, "did you mean 'slurm'?"),
        ("0, T4\n", {"format_name": "nvidia-smi-csv"}, "no header line"),
    ],
)
def test_bad_input(content, options, cause):
    assert cause in refusal(content, **options)


def test_an_option_that_does_not_apply_is_noted():
    assert "only Slurm" in read(CSV, partition="gpu").notes[0]
    assert "'wrk-1' is not used" in read(JSON_EXAMPLES["slurm"]).notes[0]


def test_the_gpus_in_one_file_are_limited(monkeypatch):
    monkeypatch.setattr("gpubroker.formats.MOST_GPUS_PER_FILE", 3)
    assert "import it in parts" in refusal(JSON_EXAMPLES["slurm"])
