"""Who is making a request. Every view starts from the rows that its caller may see."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime


def digest(secret: str) -> str:
    """What is stored of a token or credential. Each is random, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


@dataclass(frozen=True)
class Caller:
    name: str
    user_id: int | None = None
    is_admin: bool = False
    projects: dict[str, int] = field(default_factory=dict)  # memberships, by name
    managed_site_ids: frozenset[int] = frozenset()
    site_id: int | None = None  # set for a site's token, which has no user
    expires_at: datetime | None = None

    is_authenticated = True

    @property
    def may_submit(self) -> bool:
        return self.is_admin or bool(self.projects)

    @property
    def sees_every_site(self) -> bool:
        """Submitters need to see the whole fleet to choose from it."""
        return self.may_submit

    @property
    def own_site_ids(self) -> frozenset[int]:
        return self.managed_site_ids if self.site_id is None else frozenset([self.site_id])

    def belongs_to(self, project_id: int) -> bool:
        return self.is_admin or project_id in self.projects.values()

    def sites_shown_for(self, project_id: int) -> frozenset[int] | None:
        """Whose attempts of a project's job it may see. None means every site's."""
        return None if self.belongs_to(project_id) else self.managed_site_ids

    def manages(self, site_id: int) -> bool:
        return self.is_admin or site_id in self.managed_site_ids

    def speaks_for(self, site_id: int) -> bool:
        """May describe the site's hardware."""
        return self.is_admin or site_id in self.own_site_ids
