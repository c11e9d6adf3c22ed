import pytest
from django.contrib.auth.models import User
from django.test import Client

from tests.support.hardware import T4


class Browser(Client):
    def __init__(self, username=None):
        super().__init__(headers={"Host": "localhost"})
        if username:
            self.force_login(User.objects.get(username=username))

    def text(self, path):
        response = self.get(f"/admin/{path}", follow=True)
        assert response.status_code == 200, path
        return response.text

    def do(self, pages, action, *ids, **fields):
        address = f"/admin/{pages}/do/{action}/?ids={','.join(map(str, ids))}"
        return self.post(address, {"reason": "because"} | fields, follow=True)


@pytest.fixture
def two_sites(api):
    """Everything about the other manager's site has "theirs" in its name."""
    jobs = {}
    for name, manager in (("ours", "mo"), ("theirs", "other")):
        api.site(name, {f"{name}-node": [T4 | {"id": f"GPU-{name}"}, {"id": f"{name}-blank"}]})
        api.manager(manager, name)
        api.enrol(f"{name}-enrolled", name)
        api.post("tokens", {"site": name, "name": f"{name}-token"})
        jobs[name] = api.place(
            name=f"{name}-job", gpu={"models": ["T4"]}, sites=[name], env={"KEY": "hunter2"}
        )
    return jobs


@pytest.fixture
def mo(two_sites):
    return Browser("mo")
