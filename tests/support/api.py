"""Drives the HTTP API as its users do."""

import functools
import json

from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import Client

from broker import tokens
from broker.brokerage import cache
from core import sql
from core.journal import BROKER
from jobs.models import DEFAULT_PROJECT, Project

_client = functools.cache(Client)


class Calls:
    """What tests do, whether the broker is in this process or behind a socket."""

    def request(self, method, path, body, headers):
        raise NotImplementedError

    def send(self, method, path, body=None, status=None, **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        response = self.request(method, f"/api/v1/{path}", data, named)
        expected = (status,) if status else (200, 201, 204)
        assert response.status_code in expected, response.content
        if getattr(response, "streaming", False):
            return b"".join(response.streaming_content)
        is_json = response.headers.get("Content-Type") == "application/json"
        return response.json() if is_json and response.content else response.content

    def get(self, path, status=None, **headers):
        return self.send("GET", path, None, status, **headers)

    def post(self, path, body=None, status=None, **headers):
        return self.send("POST", path, body, status, **headers)

    def put(self, path, body, status=None):
        return self.send("PUT", path, body, status)

    def patch(self, path, status=None, **body):
        return self.send("PATCH", path, body, status)

    def delete(self, path, status=None):
        return self.send("DELETE", path, None, status)

    def listed(self, path):
        return self.get(path)["results"]

    def refusal(self, path, body):
        return self.post(path, body, 400)["error"]

    def site(self, name="uni", nodes=None, **settings):
        self.post("sites", {"name": name, "gpu_capable": True} | settings)
        for node, gpus in (nodes or {}).items():
            self.report(node, gpus, name)

    def report(self, node, gpus=None, site="uni", **fields):
        return self.post(f"sites/{site}/reports", {"node": node, "gpus": gpus} | fields)

    def node(self, name, site="uni"):
        return self.get(f"sites/{site}/nodes/{name}")

    def submit(self, **job):
        return self.post("jobs", {"command": ["true"]} | job, 201)["id"]

    def submit_many(self, copies, **job):
        return [each["id"] for each in self.post("jobs", [{"command": ["true"]} | job] * copies)]

    def job(self, job_id):
        return self.get(f"jobs/{job_id}")

    def state(self, job_id):
        return self.job(job_id)["state"]

    def broker(self):
        return self.post("brokerage/run")["placed"]

    def place(self, **job):
        """Submit and broker a job. Returns its assignment, with the job's id, or None."""
        job_id = self.submit(**job)
        self.broker()
        assignment = self.job(job_id)["assignment"]
        return assignment and assignment | {"job": job_id}

    def match(self, **job):
        return self.post("match", job)

    def explain(self, job_id):
        return self.get(f"jobs/{job_id}/explain")

    def fitting(self, **job):
        return {each["site"] for each in self.match(**job)["sites"] if each["verdict"] == "fits"}

    def reasons(self, site="uni", **job):
        [found] = [each for each in self.match(**job)["sites"] if each["site"] == site]
        return found["reasons"]

    def codes(self, site="uni", **job):
        return [reason["code"] for reason in self.reasons(site, **job)]

    def sync(self, node, *attempts, site="uni"):
        return self.post(f"sites/{site}/sync", {"node": node, "attempts": attempts})

    def tell(self, assignment, state, **more):
        update = {"id": assignment["attempt"], "state": state} | more
        return self.sync(assignment["node"], update, site=assignment["site"])


class InProcess(Calls):
    def __init__(self, token, session=None):
        self.token, self.session = token, session

    def request(self, method, path, body, headers):
        sent = {"Host": "localhost"} | (
            {"Authorization": f"Bearer {self.token}"} if self.token else {}
        )
        sent |= {"Executor-Session": self.session} if self.session else {}
        return _client().generic(
            method, path, body or b"", "application/json", headers=sent | headers
        )

    def user(self, name, *projects):
        self.post("users", {"username": name})
        for project in projects:
            Project.objects.get_or_create(name=project)[0].members.add(
                User.objects.get(username=name)
            )
        return InProcess(self.post("tokens", {"user": name})["token"])

    def manager(self, name, site):
        manager = self.user(name)
        self.patch(f"sites/{site}", managers=[name])
        return manager

    def enrol(self, node, site="uni", credential="c" * 32, instance="one", **more):
        """The same token, with an executor's session."""
        asked = {"node": node, "credential": credential, "instance": instance, "host": instance}
        return InProcess(self.token, self.post(f"sites/{site}/session", asked | more)["session"])

    def as_site(self, site):
        return InProcess(self.post("tokens", {"site": site})["token"])


def fresh_broker():
    kept = ("django_migrations", "django_content_type", "auth_permission")
    tables = [name for name in connection.introspection.table_names() if name not in kept]
    with transaction.atomic():
        sql.run("SET LOCAL session_replication_role = replica")  # no triggers
        sql.run(";".join(f"DELETE FROM {table}" for table in tables))
    cache.discard()
    admin = User.objects.create_superuser("admin")
    Project.objects.create(name=DEFAULT_PROJECT).members.add(admin)
    sql.run("INSERT INTO core_heartbeat VALUES ('web', now() + '1 day')")
    return InProcess(tokens.issue(admin, BROKER)[1])


def pass_time(seconds):
    """Move everything stored into the past. Web servers count as having been up throughout."""
    columns = sql.run(
        """SELECT table_name, string_agg(format('%%I = %%1$I - %%L::interval', column_name, %(by)s), ',')
           FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
           WHERE table_schema = 'public' AND table_type = 'BASE TABLE' AND udt_name = 'timestamptz'
             AND table_name <> 'core_heartbeat' GROUP BY table_name""",
        by=f"{seconds} seconds",
    )
    sql.run(";".join(f"UPDATE {table} SET {changes}" for table, changes in columns))
    sql.run(
        """UPDATE sites_report SET body = jsonb_set(body::jsonb, '{observed_at}',
               to_jsonb((body::jsonb ->> 'observed_at')::timestamptz - %(by)s::interval))""",
        by=f"{seconds} seconds",
    )
    cache.discard()
