"""Which hosts and ports a job may reach. Decisions only: nothing here opens a connection."""

import re
from collections.abc import Callable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import urlsplit

from fleet.base.errors import FleetError
from fleet.sandbox.rights import Network

Resolver = Callable[[str], Sequence[str]]

LOCALHOST = ("localhost", "127.0.0.1", "::1", "0.0.0.0")  # servers print the last, and people copy it
_AUTHORITY = re.compile(
    r"(?:\[([0-9a-f:.]{2,45})\]|((?:[a-z0-9_-]{1,63}\.){0,126}[a-z0-9_-]{1,63})\.?)(?::([0-9]{1,5}))?"
)
_UNICAST_V6 = ip_network("2000::/3")  # leaves out mapped, NAT64, link-local, private and multicast addresses
_NOT_PUBLIC = tuple(
    ip_network(network)
    for network in (
        "168.63.129.16/32",  # Azure's platform address
        "192.0.0.0/24",  # protocol assignments, and Oracle's metadata
        "192.88.99.0/24",  # 6to4 relays
        "2001::/23",  # protocol assignments, Teredo among them
        "2002::/16",  # 6to4
        "3fff::/20",  # documentation
    )
)


class Refused(Exception):
    """A connection is not allowed. The message names the host and what would allow it."""


class Target(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def split_authority(text: str) -> tuple[str, int | None]:
    """Parse `host`, `host:port` or `[v6]:port`, and normalise the host's spelling. Raises ValueError."""
    found = _AUTHORITY.fullmatch(text.lower()) if text.isascii() else None
    port = int(found[3]) if found and found[3] else None
    if not found or (port is not None and not 0 < port < 65536):
        raise ValueError(f"{text[:100]!r} is not a host")
    return str(IPv6Address(found[1])) if found[1] else found[2], port


def url_target(url: str) -> Target:
    """Return the host and port of an HTTP or WebSocket URL. Raises ValueError."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https", "ws", "wss"):
        raise ValueError("not an http or https URL")
    host, port = split_authority(parts.netloc.rpartition("@")[2])
    return Target(host, port or (443 if parts.scheme in ("https", "wss") else 80))


def as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = as_address(host)
    return host == "localhost" or (address is not None and (address.is_loopback or address.is_unspecified))


def is_public(text: str) -> bool:
    """Return whether an address is on the internet. `is_global` also passes multicast and wrapped addresses."""
    address = as_address(text)
    if address is None or not address.is_global or address.is_multicast:
        return False
    if address.version == 6 and address not in _UNICAST_V6:
        return False
    return not any(address in network for network in _NOT_PUBLIC)


class NetworkPolicy:
    def __init__(self, network: Network, resolve: Resolver) -> None:
        self._public = network.public
        self._resolve = resolve
        self._rules = [*map(_host_rule, network.hosts), *map(_endpoint_rule, network.endpoints)]
        local = {port for host, port in self._rules if host in LOCALHOST and port}
        self.forwarded = sorted({*network.ports, *local})  # reached as plain TCP, at the same port inside
        if wrong := [port for port in self.forwarded if not 0 < port < 65536]:
            raise FleetError(f"allow_ports: {wrong[0]} is not a port. Use a number from 1 to 65535.")
        self._rules += [(host, port) for host in LOCALHOST for port in self.forwarded]

    def vet(self, target: Target) -> Sequence[str]:
        """Return the only addresses that may be used for `target`, or none if a rule allows it by name.

        Raises Refused, or OSError if the name does not resolve.
        """
        if any(_matches(host, target.host) and port in (None, target.port) for host, port in self._rules):
            return ()
        if target.host in LOCALHOST:
            raise Refused(f"{target} is on this machine. Add {target.port} to allow_ports to allow it.")
        fix = f'Add "{target}" to allow_hosts to allow it.'
        if not self._public:
            raise Refused(f"{target.host} is not a host that this job may reach. {fix}")
        addresses = [target.host] if as_address(target.host) else self._resolve(target.host)
        if not addresses or not all(map(is_public, addresses)):
            raise Refused(f"{target.host} is not a public host. {fix}")
        return addresses


def _matches(rule: str, host: str) -> bool:
    if rule.startswith("*."):
        return host.endswith(rule[1:]) and as_address(host) is None
    return host == rule


def _host_rule(entry: str) -> tuple[str, int | None]:
    if address := as_address(entry):
        return str(address), None
    wildcard = "*." if entry.startswith("*.") else ""
    try:
        host, port = split_authority(entry.removeprefix(wildcard))
    except ValueError as error:
        raise FleetError(f"allow_hosts: {error}. Write host, host:port or *.suffix.") from error
    return wildcard + host, port


def _endpoint_rule(url: str) -> tuple[str, int | None]:
    try:
        return url_target(url)
    except ValueError as error:  # the URL is not shown: it may hold a password
        raise FleetError("The provider's endpoint is not a URL. Write it as https://host/path.") from error
