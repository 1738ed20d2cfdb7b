"""Which GitHub to speak to, about which repository, and with which token."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from fleet.base.errors import FleetError
from fleet.repo.repository import Repository
from fleet.spec.plan import Plan

_TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_PUBLIC = "github.com"
_NAME = r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+"
# A URL, or scp's form. The user and any password are passed over.
_REMOTE = re.compile(rf"(?:\w+://)?(?:[^/]*@)?(\w[\w.-]*)(?::\d+/|:/?|/)({_NAME}?)(?:\.git)?/?", re.ASCII)


@dataclass(frozen=True)
class Account:
    """A repository on one GitHub, and the token for it."""

    api: str  # with no / at its end
    repository: str  # OWNER/NAME
    token: str = field(repr=False)
    token_source: str

    @property
    def site(self) -> str:
        """The scheme and host at which this GitHub serves git."""
        return _site_of(self.api)


def find_account(repository: Repository | None) -> Account:
    """Return the account that the environment names. What it leaves open comes from `origin`, and from `gh`."""
    api, name = os.environ.get("GITHUB_API_URL", "").rstrip("/"), os.environ.get("GITHUB_REPOSITORY", "")
    host, origins_name = _origin_of(repository) if repository and not (api and name) else ("", "")
    if not re.fullmatch(_NAME, name or origins_name, re.ASCII):
        fault = "GITHUB_REPOSITORY is not OWNER/NAME" if name else "The remote `origin` names no repository on GitHub"
        raise FleetError(f"{fault}. Set GITHUB_REPOSITORY=OWNER/NAME, or give `origin` that repository's URL.")
    if not api and host not in ("", _PUBLIC):
        if token := _token_from_gh(host):  # and not GH_TOKEN, which would be github.com's
            api = f"https://api.{host}" if host.endswith(".ghe.com") else f"https://{host}/api/v3"
            return Account(api, name or origins_name, token, "`gh auth token`")
        if not name:
            raise FleetError(
                f"`origin` is on {host}, which is not known to be a GitHub. "
                f"If it is one, set GITHUB_API_URL, or run `gh auth login --hostname {host}`."
            )
    api = api or f"https://api.{_PUBLIC}"
    if not re.fullmatch(r"(https://[\w.-]+|http://(localhost|127\.0\.0\.1|\[::1\]))(:\d{1,5})?(/[\w./-]*)?", api):
        raise FleetError("GITHUB_API_URL must be a plain https:// URL, such as https://HOST/api/v3. Correct it.")
    return Account(api, name or origins_name, *_token_for(urlsplit(_site_of(api)).netloc))


def withhold_token(plan: Plan | None = None) -> None:
    """Take the token out of this process's environment, unless the plan's `pass_env` names it.

    A sandbox would leave it out anyway. But the environment reaches each runner in a file.
    """
    accesses = plan.accesses if plan else []
    for name in _TOKEN_VARIABLES:
        if not any(name in access.pass_env for access in accesses):
            os.environ.pop(name, None)


def _site_of(api: str) -> str:
    url = urlsplit(api)
    has_own_host = url.netloc == f"api.{_PUBLIC}" or url.netloc.endswith(".ghe.com")
    return f"{url.scheme}://{url.netloc.removeprefix('api.') if has_own_host else url.netloc}"


def _origin_of(repository: Repository) -> tuple[str, str]:
    """Return the host and the OWNER/NAME in `origin`'s URL: as git expands it, or else as it is written."""
    written = repository.config.get("remote.origin.url", "")
    urls = (repository.git("ls-remote", "--get-url", "origin").text, written) if written else ()
    matches = filter(None, (_REMOTE.fullmatch(url) for url in urls if ":" in url))
    found = [(match[1].lower().replace(f"ssh.{_PUBLIC}", _PUBLIC), match[2]) for match in matches]
    return min(found, key=lambda each: each[0] != _PUBLIC, default=("", ""))


def _token_for(host: str) -> tuple[str, str]:
    """Return the token, and where it came from."""
    for name in _TOKEN_VARIABLES:
        if token := os.environ.get(name, "").strip():
            if not re.fullmatch("[!-~]+", token):  # or an HTTP library's complaint would quote it
                raise FleetError(f"{name} holds a space, or another character that no token has. Set it again.")
            return token, name
    if token := _token_from_gh(host):
        return token, "`gh auth token`"
    raise FleetError(f"There is no token for {host}. Set GH_TOKEN, or run `gh auth login`.")


def _token_from_gh(host: str) -> str:
    """Return the token that `gh` has stored for this host, if any. From a variable, it would give one for any host."""
    env = {name: value for name, value in os.environ.items() if not re.fullmatch("(GH|GITHUB)_.*TOKEN", name)}
    argv = ["gh", "auth", "token", "--hostname", host]
    try:
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    token = done.stdout.strip()
    return token.decode() if done.returncode == 0 and re.fullmatch(b"[!-~]+", token) else ""
