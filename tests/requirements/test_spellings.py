import pytest

from gpubroker.decoding import convert
from gpubroker.errors import InvalidInput
from jobs.requirements.request import JobRequest, requirement_of
from jobs.requirements.requirement import from_stored, to_stored


def read(**job):
    return requirement_of(convert(job, JobRequest))


@pytest.mark.parametrize(
    ("spelling", "gpu"),
    [
        ({"architecture": "#&nvidia"}, {"vendor": "NVIDIA"}),
        ({"architecture": "#&*"}, {}),
        ({"architecture": "&NVIDIA: VRAM >= 40960 :cuda>=12.0"}, {"vendor": "nvidia", "vram": 40960, "cuda": "12.0"}),
        ({"architecture": "#&*:model=(?:a|h)100:model!=T4"}, {"models": ["(?:a|h)100"], "exclude_models": ["T4"]}),
        ({"architecture": "#&*:uarch=hopper,ampere"}, {"microarchitectures": ["Ampere", "Hopper"]}),
        ({"architecture": {"gpu_spec": {"driver_version": ">=550"}}}, {"driver": 550}),
        ({"accelerators": [{"type": "nvidia-tesla-p100", "count": 2}]}, {"vendor": "nvidia", "models": ["nvidia-tesla-p100"], "count": 2}),
        ({"instance_type": "DGX-CLOUD.GPU.L40_4x"}, {"models": ["L40"], "count": 4}),
        ({"instance_type": "DGX-CLOUD.GPU.A100_80GB"}, {"models": ["A100_80GB"], "count": 1}),
        ({"instance_type": "nvidia.com/gpu_2x"}, {"vendor": "nvidia", "count": 2}),
        ({"instance_type": "nvidia.com/gpu_2x", "gpu": {"cuda": "12"}}, {"vendor": "nvidia", "count": 2, "cuda": "12"}),
        ({"architecture": "#&*:model!=(T4|P100)"}, {"exclude_models": ["T4,P100"]}),
        ({"gpu": {"fraction": 1}}, {}),
        ({"gpu": [{}]}, {}),
    ],
)  # fmt: skip
def test_spellings_give_the_same_requirement(spelling, gpu):
    requirement = read(**spelling)
    assert requirement == read(gpu=gpu)
    assert from_stored(to_stored(requirement)) == requirement


@pytest.mark.parametrize(
    "job", [{}, {"gpu": {"count": 0}}, {"architecture": "#x86_64"}, {"accelerators": []}]
)
def test_cpu_only(job):
    assert read(**job).gpus == ()


@pytest.mark.parametrize(
    ("architecture", "cpu_archs"),
    [
        ("#amd64", ("x86_64",)),
        ("#(x86_64|arm64)&nvidia", ("aarch64", "x86_64")),
        ("aarch64-el9-gcc13-opt", ("aarch64",)),
        ("x86_64-el9-gcc13-opt#*", ()),
        ({"cpu_specs": [{"arch": "x86_64", "vendor": "*"}]}, ("x86_64",)),
    ],
)
def test_cpu_architecture(architecture, cpu_archs):
    assert read(architecture=architecture).cpu_archs == cpu_archs


def test_platforms_are_kept():
    requirement = read(architecture="x86_64-el9-gcc13-opt@el9#x86_64&nvidia")
    assert (requirement.sw_platform, requirement.base_platform) == ("x86_64-el9-gcc13-opt", "el9")


def test_another_spelling_applies_to_every_alternative():
    needs = read(gpu=[{"count": 1}, {"count": 2}], architecture="#&nvidia:cuda>=12").gpus
    assert [(need.count, need.spec.cuda[0].text) for need in needs] == [(1, ">=12"), (2, ">=12")]


@pytest.mark.parametrize(
    ("job", "field", "says"),
    [
        ({"memory": 1}, "memory", "did you mean 'memory_mib'"),
        ({"gpu": {"model": ["T4"]}}, "gpu.model", "did you mean 'models'"),
        ({"gpu": [{}, {"vrm": 1}]}, "gpu[1].vrm", "did you mean 'vram'"),
        ({"gpu": {"vendor": "nvida"}}, "gpu.vendor", "did you mean 'NVIDIA'"),
        ({"gpu": {"microarchitectures": ["Ampre"]}}, "gpu.microarchitectures", "'Ampere'"),
        ({"gpu": {"vram": "=>40GB"}}, "gpu.vram", "unknown operator '=>'"),
        ({"gpu": {"cuda": "~=12.0"}}, "gpu.cuda", "unknown operator '~='"),
        ({"gpu": {"vram": "40TB"}}, "gpu.vram", "not a size"),
        ({"gpu": {"vram": ""}}, "gpu.vram", "not a size"),
        ({"gpu": {"cuda": "12.x"}}, "gpu.cuda", "not a version"),
        ({"gpu": {"models": ["nvidia"]}}, "gpu.models", "names no GPU model"),
        ({"gpu": {"models": ["(a100"]}}, "gpu.models", "not a valid pattern"),
        ({"gpu": {"cuda": ">=13,<12"}}, "gpu", "contradiction"),
        ({"gpu": {"cuda": ">12,<=12.0"}}, "gpu", "contradiction"),
        ({"gpu": {"vram": ">=80GB,<=16384"}}, "gpu", "contradiction"),
        ({"gpu": {"vendor": "amd", "cuda": "12"}}, "gpu", "no CUDA"),
        ({"gpu": {"models": ["A100-80GB"], "exclude_models": ["a100"]}}, "gpu", "excluded"),
        ({"gpu": {"share_mib": 1, "fraction": 0.5}}, "gpu.fraction", "not both"),
        ({"gpu": {"count": 0, "vram": "1"}}, "gpu.count", "contradiction"),
        ({"gpu": {"count": 2}, "instance_type": "X.GPU.L40_4x"}, "instance_type", "4 here and 2 in `gpu`"),
        ({"gpu": {"models": ["H100"]}, "accelerators": [{"type": "t4"}]}, "accelerators", "contradiction"),
        ({"gpu": {"vendor": "amd"}, "architecture": "#&nvidia"}, "architecture", "contradiction"),
        ({"gpu": {"microarchitectures": ["Hopper"]}, "architecture": "#&*:uarch=Volta"}, "architecture", "contradiction"),
        ({"accelerators": [{"type": "t4"}, {"type": "l4"}]}, "accelerators", "one type"),
        ({"instance_type": "p4d.24xlarge"}, "instance_type", "not an instance type"),
        ({"instance_type": "X.GPU.L40_x4"}, "instance_type", "not an instance type"),
        ({"instance_type": "X.GPU.L40_0x"}, "instance_type", "from 1 to"),
        ({"architecture": "#&nvidia:model=T4,vram>=40GB"}, "architecture.model", "put ':' before"),
        ({"architecture": "#&nvidia:model!=.*P100.*&vram>=40GB"}, "architecture.model", "put ':' before"),
        ({"architecture": "A100"}, "architecture", "follows '&'"),
        ({"architecture": "hopper"}, "architecture", "follows '&'"),
        ({"gpu": {"exclude_models": ["Turing"]}}, "gpu.exclude_models", "microarchitecture"),
        ({"gpu": {"models": ["T4"], "vendor": "amd"}}, "gpu", "contradiction"),
        ({"gpu": {"vram": "<=8GB", "share_mib": 20000}}, "gpu", "contradiction"),
        ({"architecture": "#&"}, "architecture", "vendor"),
        ({"architecture": "#&nvidia:vram"}, "architecture", "needs an operator"),
        ({"architecture": "#&nvidia:uarch>=Ampere"}, "architecture.uarch", "does not apply"),
        ({"architecture": "nvidia:vram>=40GB"}, "architecture", "follows '&'"),
        ({"architecture": "#x86_64-intel"}, "architecture", "cannot be checked"),
        ({"architecture": "#x86_64-*-avx512"}, "architecture", "cannot be checked"),
        ({"architecture": "#x86"}, "architecture", "'x86_64'"),
        ({"architecture": '{"gpu_spec": {"vrma": 1}}'}, "architecture.gpu_spec.vrma", "'vram'"),
        ({"architecture": '{"gpu_spec": '}, "architecture", "not valid JSON"),
        ({"sites": ["a"], "exclude_sites": ["a"]}, "exclude_sites", "contradiction"),
        ({"env": {"A=B": "1"}}, "env", "variable's name"),
        ({"command": ["a\0"]}, "command[0]", "NUL"),
    ],
)  # fmt: skip
def test_mistakes_are_named(job, field, says):
    with pytest.raises(InvalidInput) as refusal:
        read(**job)
    assert refusal.value.field == field
    assert says in refusal.value.message
