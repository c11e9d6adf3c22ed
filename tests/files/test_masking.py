from hypothesis import given
from hypothesis import strategies as st

from gpubroker.executor.masking import Masker

SECRET = "hf_abcabc_123"


def masked(values, *parts):
    masker = Masker(values)
    return b"".join(map(masker.mask, parts)) + masker.flush()


@given(st.lists(st.sampled_from([SECRET, "hf_abc", "h", "\n", "123", "é"])), st.data())
def test_however_the_log_is_cut_into_parts(words, data):
    log = "".join([*words, "\n"]).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(log)))))
    parts = [log[start:end] for start, end in zip([0, *cuts], [*cuts, len(log)], strict=True)]
    assert masked([SECRET], *parts) == log.replace(SECRET.encode(), b"*" * len(SECRET))


def test_each_line_of_a_key_is_masked():
    key = "-----BEGIN-----\nc2VjcmV0IGtleQ==\n"
    assert masked([key], b"> c2VjcmV0IGtleQ==\r\n") == b"> ****************\r\n"


def test_one_secret_that_holds_or_overlaps_another():
    assert masked(["password", "my-password-2"], b"my-password", b"-2!") == b"*" * 13 + b"!"
    assert (
        masked(["abcdefgh-1234", "1234-stuvwxyz"], b"abcdefgh-1234-stuvwxyz!") == b"*" * 22 + b"!"
    )


def test_a_secret_that_the_logs_bound_cuts_in_two():
    masker = Masker([SECRET])
    assert masker.mask(b"a hf_abcabc_1") + masker.flush() == b"a ***********"
    assert masker.mask(b"abcabc_123 b", follows_a_gap=True) == b"********** b"
