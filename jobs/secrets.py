"""People's secrets, which are stored encrypted, and leave only for the executor of their job."""

import base64
import hashlib
import logging

import msgspec
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.db import transaction

from core import journal
from core.journal import Actor
from gpubroker.errors import Conflict, InvalidInput
from jobs.models import Allocation, Secret, SecretGrant

logger = logging.getLogger(__name__)

MOST_SECRETS = 256


@transaction.atomic
def put(user_id: int, name: str, value: str, by: Actor) -> Secret:
    own = Secret.objects.filter(user=user_id)
    if own.exclude(name=name).count() >= MOST_SECRETS:
        raise Conflict(f"you may have at most {MOST_SECRETS} secrets")
    journal.record(by, f"set their secret {name}")
    fields = {"ciphertext": _keys().encrypt(value.encode()).decode()}
    return Secret.objects.update_or_create(fields, user_id=user_id, name=name)[0]


@transaction.atomic
def delete(secret: Secret, by: Actor) -> None:
    journal.record(by, f"deleted their secret {secret.name}")
    secret.delete()


def granted_to(allocation: Allocation) -> dict[str, str]:
    """The same values every time, so that an executor that restarts masks the right ones."""
    job = allocation.job
    trusted = job.project.trusted_sites.values_list("pk", flat=True)
    if not (grant := SecretGrant.objects.filter(allocation=allocation).first()):
        if trusted and allocation.site_id not in trusted:
            raise InvalidInput(f"{job.project} no longer trusts this site")
        names = job.as_submitted.secrets
        stored = Secret.objects.filter(user=job.submitter_id, name__in=names)
        values = {each.name: _opened(each, f"the secret {each.name}").decode() for each in stored}
        for name in set(names).difference(values):
            raise InvalidInput(f"its submitter has deleted the secret {name}")
        fields = {"ciphertext": _keys().encrypt(msgspec.json.encode(values)).decode()}
        grant, _ = SecretGrant.objects.get_or_create(fields, allocation=allocation)
    return msgspec.json.decode(_opened(grant, "the job's secrets"), type=dict[str, str])


def forget_ended_grants() -> None:
    SecretGrant.objects.filter(allocation__ended_at__isnull=False).delete()


def rotate() -> None:
    """Encrypt everything under the first key, after which the other keys can go."""
    keys, newest, unreadable = _keys(), _fernet(settings.ENCRYPTION_KEYS[0]), 0
    for model in (Secret, SecretGrant):
        for key, old in model.objects.values_list("pk", "ciphertext"):
            if not _opens(keys, old):
                unreadable += 1
            elif not _opens(newest, old):
                unchanged = model.objects.filter(pk=key, ciphertext=old)
                unchanged.update(ciphertext=keys.rotate(old).decode())
    if unreadable:
        logger.error("No key opens %s secrets. They are kept, in case it is found.", unreadable)


def _keys() -> MultiFernet:
    return MultiFernet(map(_fernet, settings.ENCRYPTION_KEYS))


def _fernet(key: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(f"secrets {key}".encode()).digest()))


def _opens(keys: Fernet | MultiFernet, ciphertext: str) -> bool:
    try:
        keys.decrypt(ciphertext)
    except InvalidToken:
        return False
    return True


def _opened(row: Secret | SecretGrant, what: str) -> bytes:
    try:
        return _keys().decrypt(row.ciphertext)
    except InvalidToken:
        raise InvalidInput(f"the broker has no key that opens {what}; set it again") from None
