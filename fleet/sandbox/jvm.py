"""Settings for Java programs, which read neither HTTPS_PROXY, HOME nor TMPDIR."""

import shlex
from collections.abc import Mapping

from fleet.sandbox import system

OPTIONS = "JAVA_TOOL_OPTIONS"  # every JVM reads it, and says so on its stderr


def proxy_variables(host: str, port: int) -> dict[str, str]:
    """Return the variable that points a JVM at a proxy, for all but loopback."""
    properties = {
        "http.proxyHost": host,
        "http.proxyPort": str(port),
        "https.proxyHost": host,
        "https.proxyPort": str(port),
        "http.nonProxyHosts": f"localhost|127.*|[::1]|0.0.0.0|{system.USER}",  # the last is the sandbox's host name
        "aether.connector.http.useSystemProperties": "true",  # without it, Maven 3.9 ignores those above
    }
    return {OPTIONS: _options(properties)}


def with_private_folders(variables: Mapping[str, str]) -> dict[str, str]:
    """Return a job's variables, changed so that a JVM uses their HOME and TMPDIR.

    Otherwise it takes its home from the password file, and /tmp as its temp folder.
    """
    folders = _options({"user.home": variables["HOME"], "java.io.tmpdir": variables["TMPDIR"]})
    return {**variables, OPTIONS: f"{variables.get(OPTIONS, '')} {folders}".lstrip()}


def _options(properties: Mapping[str, str]) -> str:
    """Spell system properties as options. A JVM reads quotes as a shell does, but splits only at spaces."""
    words = (f"-D{name}={value}" for name, value in properties.items())
    return " ".join(shlex.quote(word) if set(word) & set(" \t\n'\"") else word for word in words)
