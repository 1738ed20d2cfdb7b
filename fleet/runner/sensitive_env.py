"""The variables by which a plan's `env` could send the user's login elsewhere, or open a network exit.

Setting one is a grant, which needs the user's consent. A provider sees no other variable of the plan's, so a name
that these patterns miss cannot choose an endpoint or a login.
"""

import re
from collections.abc import Mapping

from fleet.agents import PROVIDERS

_VENDORS = ("ANTHROPIC", "OPENAI", "GOOGLE", "GCLOUD", "CLOUD_ML", "VERTEX", "BEDROCK", "AWS", "AZURE")
_ROUTES = r"(.*_)?(BASE_URL|API_URL|API_BASE|ENDPOINT|PROXY|API_KEY|TOKEN|CREDENTIALS)|SSL_.*|HOME|XDG_.*"
_CODE = r"PATH|BASH_ENV|NODE_(OPTIONS|PATH|EXTRA_CA_CERTS|TLS_.*)|(BUN|LD|DYLD)_.*"  # chooses what runs with the login


def sensitive_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return those of a plan's variables that can choose an endpoint, a login, or code that runs with the login."""
    owners = "|".join(re.escape(name) for name in (*_VENDORS, *PROVIDERS) if name != "command")
    rule = re.compile(f"({owners})_.*|{_ROUTES}|{_CODE}", re.IGNORECASE)
    return {name: value for name, value in env.items() if rule.fullmatch(name)}


def provider_environ(launcher: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables in which a provider looks for its endpoint and login. The rest of `env` bypasses it."""
    return {name: value for name, value in launcher.items() if name not in env} | sensitive_variables(env)
