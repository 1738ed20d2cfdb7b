"""The certificate files that a job trusts: the user's own, and the copies to which the gateway adds its CA."""

import os
from collections.abc import Mapping
from pathlib import Path

from fleet.base.files import read_text

CERTIFICATES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CODEX_CA_CERTIFICATE")
# Not OpenSSL's default path: in a Python that was built elsewhere, it names a file that this system may lack.
_SYSTEM_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)


def own_files(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the user's certificate files, by the variables that name them."""
    return {name: environ[name] for name in CERTIFICATES if _certificates_in(environ.get(name))}


def trusted(own: Mapping[str, str]) -> dict[str, str]:
    """Return, for each variable that a job needs to trust the gateway, the certificates that it trusts already.

    Node adds its file to its own list. The other two take the place of a list, and codex prefers its own variable.
    """
    texts = {"NODE_EXTRA_CA_CERTS": ""} | {name: _certificates_in(path) for name, path in own.items()}
    return texts if "SSL_CERT_FILE" in texts else texts | {"SSL_CERT_FILE": _public_authorities()}


def _public_authorities() -> str:
    if system := next(filter(None, map(_certificates_in, _SYSTEM_BUNDLES)), None):
        return system
    import certifi

    return certifi.contents()


def _certificates_in(path: str | None) -> str:
    """Return a file's text, ending in a newline, if it holds certificates and no key; else nothing.

    A plan's `env` can name the file, so this must be no way to show a job any other file without a grant.
    """
    text = (read_text(Path(path).resolve(), 8_000_000) if path and os.path.isabs(path) else None) or ""
    return f"{text.rstrip()}\n" if "BEGIN CERTIFICATE" in text and "PRIVATE KEY" not in text else ""
