"""Whatever is sent, the parsers give a requirement that works, or a refusal."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from gpubroker.errors import InvalidInput
from gpubroker.hardware.classes import GpuClass, classify
from gpubroker.hardware.report import Device
from gpubroker.hardware.versions import parse_version
from jobs.requirements.bounds import can_all_hold, version_bounds
from jobs.requirements.predicate import mismatches
from jobs.requirements.requirement import from_stored, to_stored
from jobs.requirements.wording import in_words
from tests.requirements.test_spellings import read
from tests.support.hardware import H100

PIECES = "# & @ : - _ , | ( ) [ * .* = == != >= < nvidia amd x86_64 vram cuda model uarch driver A100 Hopper 40 GB 12.0 .GPU. 4x {"
TEXT = st.lists(st.sampled_from(PIECES.split()) | st.text(max_size=2), max_size=10).map("".join)
JOBS = st.one_of(
    st.fixed_dictionaries({"architecture": TEXT | TEXT.map("#&nvidia:{}".format)}),
    st.fixed_dictionaries({"instance_type": TEXT | TEXT.map("X.GPU.{}".format)}),
    st.fixed_dictionaries(
        {
            "gpu": st.fixed_dictionaries(
                {}, optional={"vram": TEXT, "cuda": TEXT, "models": st.lists(TEXT, max_size=2)}
            )
        }
    ),
)
VERSIONS = st.lists(st.integers(0, 3), min_size=1, max_size=3).map(
    lambda parts: ".".join(map(str, parts))
)
seeded = settings(max_examples=600, derandomize=True, database=None, deadline=None)


@seeded
@given(JOBS)
def test_what_is_accepted_can_be_stored_shown_and_judged(job):
    with suppress(InvalidInput):
        requirement = read(**job)
        assert from_stored(to_stored(requirement)) == requirement
        assert in_words(requirement)
        for need in requirement.gpus:
            for gpu in (GpuClass(), classify(Device(**H100))):
                assert all(mismatch.found for mismatch in mismatches(need, gpu))


@seeded
@given(
    st.lists(
        st.tuples(st.sampled_from([">=", ">", "<=", "<", "==", "!="]), VERSIONS),
        min_size=1,
        max_size=3,
    ),
    VERSIONS,
)
def test_a_range_that_some_version_passes_is_never_called_a_contradiction(comparisons, version):
    bounds = version_bounds(",".join(map("".join, comparisons)))
    assert can_all_hold(bounds) or not all(bound.admits(parse_version(version)) for bound in bounds)
