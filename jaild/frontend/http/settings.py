"""What the operator's flags ask of the HTTP service."""

from dataclasses import dataclass, field

from jaild.frontend.http.hosts import Authority


@dataclass(frozen=True)
class OAuth:
    issuer: str
    path: str  # of the protected resource
    audience: str | None = None  # None: the resource's URL
    claim: str = "sub"
    scopes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Settings:
    bind: Authority
    allowed_hosts: tuple[Authority, ...]
    public_url: str | None  # without a final slash
    tls: tuple[str, str] | None  # the files of the certificate chain and of its key
    auth_token: str | None = field(repr=False)
    allow_unauthenticated: bool
    user_header: str | None
    request_timeout: float
    link_lifetime: float
    oauth: OAuth | None = None
    e2b: bool = False
    preview_domain: Authority | None = None
