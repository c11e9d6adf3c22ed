import httpx
import pytest

from gpubroker import BrokerError, Client
from gpubroker.errors import InvalidInput
from gpubroker.job_lists import read_jobs


@pytest.fixture
def client(live):
    with Client(live.url, live.token) as client:
        yield client


def test_a_lost_answer_is_retried_and_creates_one_job(client, monkeypatch):
    send, answers = client._http.send, []

    def lose_the_first(request):
        answers.append(send(request))
        if len(answers) == 1:
            raise httpx.ReadTimeout("lost")
        return answers[-1]

    monkeypatch.setattr(client._http, "send", lose_the_first)
    job = client.submit(["true"])
    assert [each.id for each in client.jobs(state="pending")] == [job.id]


def test_it_follows_pages(client):
    ids = client.submit_many([{"command": ["true"]}] * 5)
    assert [job.id for job in client.jobs(state="pending", limit=2)] == ids[::-1]


def test_match_wait_cancel_and_errors(client):
    assert client.match(gpu={"vram": "999GB"}).verdict == "never"
    job = client.submit(["true"], gpu={"vram": "999GB"})
    with pytest.raises(TimeoutError):
        client.wait(job.id, 0.1)
    client.cancel(job.id)
    assert client.wait(job.id).state == "cancelled"
    with pytest.raises(BrokerError) as refusal:
        client.submit(["true"], gpus=1)
    assert (refusal.value.status, refusal.value.field) == (400, "gpus")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("name: a\nname: b", "given twice"),
        ("just words", "expected a job"),
        ("a: [", "neither"),
        ("&a [*a]", "neither"),
    ],
)
def test_a_bad_job_file_is_named(text, says):
    with pytest.raises(InvalidInput, match=says):
        read_jobs(text.encode())
