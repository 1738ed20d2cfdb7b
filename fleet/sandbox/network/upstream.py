"""The launcher's own proxy, through which the exit chains. Its credentials never enter the sandbox."""

import base64
import contextlib
from collections.abc import Mapping
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from fleet.sandbox.network.policy import Refused, Target, as_address, is_loopback, split_authority, url_target


class Upstream(NamedTuple):
    address: Target
    headers: list[tuple[bytes, bytes]]  # to add to each request


def upstream_for(target: Target, secure: bool, launcher: Mapping[str, str]) -> Upstream | None:
    """None where the launcher itself would connect directly."""
    name = "HTTPS_PROXY" if secure else "HTTP_PROXY"
    url = _variable(launcher, name)
    if not url or is_loopback(target.host) or _bypasses(target, _variable(launcher, "NO_PROXY")):
        return None
    url = url if "://" in url else f"http://{url}"
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "http":
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
            headers = [(b"Proxy-Authorization", b"Basic " + login)] if parts.username else []
            return Upstream(url_target(url), headers)
    raise Refused(
        f"{target.host} cannot be reached, because {name} is not an http:// proxy. "
        "Set it to one, or add the host to NO_PROXY."
    )


def _variable(launcher: Mapping[str, str], name: str) -> str:
    return launcher.get(name.lower()) or launcher.get(name, "")


def _bypasses(target: Target, no_proxy: str) -> bool:
    address = as_address(target.host)
    for entry in no_proxy.replace(",", " ").split():
        if entry == "*":
            return True
        with contextlib.suppress(ValueError):
            if address is not None and address in ip_network(entry, strict=False):
                return True
        with contextlib.suppress(ValueError):
            host, port = split_authority(entry.lstrip("*."))
            if f".{target.host}".endswith(f".{host}") and port in (None, target.port):
                return True
    return False
