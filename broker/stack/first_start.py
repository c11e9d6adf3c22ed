"""Brings the database up to date, and sees that there is a way in."""

from pathlib import Path

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.management import call_command

from broker import tokens
from broker.stack import restores
from core.journal import BROKER
from core.models import Heartbeat
from gpubroker.private_files import kept_secret, write_private
from jobs import secrets
from jobs.models import DEFAULT_PROJECT, Project

ADMIN = "admin"


def set_up(secrets_dir: Path, *, restored: bool = False) -> None:
    """Leaves `admin.token` and `admin.password` in the directory."""
    call_command("migrate", verbosity=0)
    if restored or restores.was_restored():
        restores.skip_lost_ids()
    secrets.rotate()
    # Health must wait for a worker of this start.
    Heartbeat.objects.filter(role="worker").delete()
    project, _ = Project.objects.get_or_create(name=DEFAULT_PROJECT)

    secrets_dir.mkdir(0o700, parents=True, exist_ok=True)
    admin = User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first()
    if admin is None:
        (secrets_dir / "admin.password").unlink(missing_ok=True)  # an old one may be known
        password = make_password(kept_secret(secrets_dir / "admin.password"))
        rights = {"password": password, "is_superuser": True, "is_active": True}
        admin, _ = User.objects.update_or_create(rights, username=ADMIN)
        project.members.add(admin)
    token_file = secrets_dir / "admin.token"
    if not (token_file.exists() and tokens.caller_with(token_file.read_text().strip())):
        _, secret = tokens.issue(admin, BROKER, "written to admin.token")
        write_private(token_file, secret + "\n")
