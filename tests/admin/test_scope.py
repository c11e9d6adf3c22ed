"""One manager cannot reach another's objects, by any route."""

import pytest
from django.contrib import admin
from django.contrib.auth.models import User

from broker import observations
from broker.models import Token
from core.models import Entry
from jobs.models import FileSet, Job, Project
from sites.models import Executor, Gpu, Node, Site
from tests.admin.conftest import Browser
from tests.support.api import InProcess
from tests.support.files import store

OF_A_SITE = {
    "sites/site": lambda name: Site.objects.get(name=name),
    "sites/node": lambda name: Node.objects.get(site__name=name),
    "sites/gpu": lambda name: Gpu.objects.get(device_id=f"GPU-{name}"),
    "sites/executor": lambda name: Executor.objects.get(site__name=name),
    "jobs/job": lambda name: Job.objects.get(site__name=name),
    "broker/token": lambda name: Token.objects.get(site__name=name),
    "core/entry": lambda name: Entry.objects.get(what=f"added the site {name}"),
}
FOR_ADMINISTRATORS = {"auth/user": User, "jobs/project": Project}


def test_these_tests_cover_every_model():
    registered = {f"{m._meta.app_label}/{m._meta.model_name}" for m in admin.site._registry}
    assert registered == OF_A_SITE.keys() | FOR_ADMINISTRATORS.keys() | {"jobs/fileset"}


@pytest.mark.parametrize("pages", OF_A_SITE)
def test_lists_search_and_filters(mo, pages):
    theirs = Site.objects.get(name="theirs").pk
    assert "theirs" in Browser("admin").text(f"{pages}/")
    assert "ours" in mo.text(f"{pages}/")
    for query in (
        "",
        "?q=heirs",
        "?q=GPU-",
        f"?site={theirs}",
        f"?q={OF_A_SITE[pages]('theirs').pk}",
    ):
        assert "theirs" not in mo.text(f"{pages}/{query}")


@pytest.mark.parametrize("pages", OF_A_SITE)
def test_detail_history_and_deletion(mo, pages):
    ours, theirs = (OF_A_SITE[pages](name).pk for name in ("ours", "theirs"))
    for view in ("change", "history"):
        assert "theirs" not in mo.text(f"{pages}/{ours}/{view}/")
        for method in (mo.get, mo.post):
            assert method(f"/admin/{pages}/{theirs}/{view}/").status_code == 404
    assert mo.post(f"/admin/{pages}/{ours}/delete/", {"post": "yes"}).status_code == 403


@pytest.mark.parametrize("pages", OF_A_SITE)
def test_actions(mo, pages):
    theirs, entries = OF_A_SITE[pages]("theirs"), Entry.objects.count()
    for action in admin.site.get_model_admin(type(theirs)).object_actions:
        assert mo.do(pages, action.name, theirs.pk).status_code == 404
        chosen = {"action": action.name, "_selected_action": theirs.pk}
        assert "theirs" not in mo.post(f"/admin/{pages}/", chosen, follow=True).text
    assert Entry.objects.count() == entries
    assert Job.objects.get(site__name="theirs").state == "assigned"


def test_only_an_administrator_lists_and_deletes_files(api, mo):
    upload = store(api, {"a": b"x"}, query="name=<b>data")["id"]
    assert mo.get("/admin/jobs/fileset/").status_code == 403
    assert mo.do("jobs/fileset", "delete", upload).status_code in (403, 404)
    assert "&lt;b&gt;data" in Browser("admin").text("jobs/fileset/")
    Browser("admin").do("jobs/fileset", "delete", upload)
    assert not FileSet.objects.exists()


@pytest.mark.parametrize("pages", FOR_ADMINISTRATORS)
def test_what_is_for_administrators(mo, pages):
    pk = FOR_ADMINISTRATORS[pages].objects.first().pk
    for path in (
        "",
        "add/",
        f"{pk}/change/",
        f"{pk}/history/",
        f"{pk}/password/",
        f"do/token/?ids={pk}",
    ):
        assert mo.get(f"/admin/{pages}/{path}", follow=True).status_code in (403, 404)
    assert Browser("admin").text(f"{pages}/{pk}/change/")


def test_autocomplete(mo):
    def found(browser, model, field):
        app, name = model.split("/")
        return browser.get(
            f"/admin/autocomplete/?app_label={app}&model_name={name}&field_name={field}"
        )

    assert "theirs" in found(Browser("admin"), "sites/node", "site").text
    assert [each["text"] for each in found(mo, "sites/node", "site").json()["results"]] == ["ours"]
    assert "theirs" not in found(mo, "sites/gpu", "node").text
    assert found(mo, "sites/site", "managers").status_code == 403


def test_the_front_page_and_the_match_form(mo):
    observations.take_sample()
    for path in ("", "match/?count=1&project=default"):
        assert "theirs" in Browser("admin").text(path)
        assert "ours" in mo.text(path)
        assert "theirs" not in mo.text(path)


def test_the_front_page_lists_only_jobs_that_could_come_here(api, mo):
    for count in range(1, 15):
        api.submit_many(2, gpu={"models": ["H100"], "count": count}, sites=["theirs"])
    api.submit(gpu={"models": ["L40S"]})
    api.broker()
    observations.note_backlog()
    assert ("H100" in Browser("admin").text(""), "H100" in mo.text("")) == (True, False)
    assert "L40S" in mo.text("")


def test_a_retried_job_shows_nothing_of_its_attempts_elsewhere(api, mo):
    api.patch("sites/ours", state="draining")
    first = api.place(gpu={}, retry_on_failure=True)
    api.post(f"sites/theirs/attempts/{first['attempt']}/log", b"printed at theirs")
    api.patch("sites/ours", state="online")
    api.tell(first, "failed", exit_code=1)
    api.broker()
    job, manager = first["job"], InProcess(api.post("tokens", {"user": "mo"})["token"])
    for path in (f"jobs/{job}", f"jobs/{job}/log", f"jobs/{job}/explain"):
        assert "theirs" in f"{api.get(path)}"
        assert "theirs" not in f"{manager.get(path)}"
    assert "printed at theirs" in Browser("admin").text(f"jobs/job/{job}/change/")
    assert "theirs" not in mo.text(f"jobs/job/{job}/change/")


def test_a_jobs_environment_is_hidden_and_cannot_be_guessed_at(mo, two_sites):
    page = f"jobs/job/{two_sites['ours']['job']}/change/"
    assert "KEY=hunter2" in Browser("admin").text(page)
    assert "KEY=(hidden)" in mo.text(page)
    assert mo.get("/admin/jobs/job/?request__env__KEY__startswith=h").status_code == 400


def test_a_manager_cannot_rename_their_site_or_appoint_managers(mo):
    site = Site.objects.get(name="ours")
    form = {
        "placement": "device",
        "max_cpu_jobs": 1,
        "lease_s": 9,
        "max_grace_s": 60,
        "max_gpus": 3,
        "reason": "power",
    }
    mo.post(
        f"/admin/sites/site/{site.pk}/change/",
        form | {"name": "x", "managers": User.objects.first().pk},
    )
    site.refresh_from_db()
    assert (site.max_gpus, site.name, [user.username for user in site.managers.all()]) == (
        3,
        "ours",
        ["mo"],
    )


class TestLogin:
    def log_in(self, name, password):
        return Browser().post("/admin/login/", {"username": name, "password": password}).status_code

    @pytest.fixture(autouse=True)
    def _passwords(self, api, two_sites, monkeypatch):
        monkeypatch.setattr("django.contrib.auth.hashers.PBKDF2PasswordHasher.iterations", 1)
        api.user("ada", "vision")
        for name in ("mo", "other", "ada"):
            api.patch(f"users/{name}", password="a long enough one")

    def test_it_is_for_managers(self):
        assert [self.log_in(name, "a long enough one") for name in ("mo", "ada")] == [302, 200]
        assert Browser("ada").get("/admin/").status_code == 302

    def test_guessing_is_cut_off(self):
        assert [self.log_in("mo", "guess") for _ in range(6)] == [200] * 5 + [429]
        assert [self.log_in(name, "a long enough one") for name in ("mo", "other")] == [429, 302]
