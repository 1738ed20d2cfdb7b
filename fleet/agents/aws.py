"""The user's selected AWS profile, from their variables and their ~/.aws."""

from collections.abc import Mapping
from pathlib import Path

from fleet.agents.home import expand, user_folder
from fleet.base.errors import FleetError

_WAYS_IN = {"aws_access_key_id", "sso_session", "sso_start_url", "login_session", "role_arn", "credential_process"}


class AwsProfile:
    """A profile's settings and region, and what a job needs to log in with one that has no keys of its own."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._config = user_folder(environ, "AWS_CONFIG_FILE", ".aws/config")
        self._keys = user_folder(environ, "AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")
        self._sections = {path: _sections(path) for path in (self._config, self._keys)}
        self._name = environ.get("AWS_PROFILE") or "default"
        self.settings = self._settings(self._name)
        region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION") or self.settings.get("region")
        self.region = region or "us-east-1"

    def grants(self) -> tuple[list[str], list[str]]:
        """Return the paths and hosts for single sign-on, a role, or a command. Otherwise both are empty."""
        paths: list[Path] = []
        hosts, seen, name = [], set(), self._name
        sts = f"sts.{self.region}.amazonaws.com"
        while name and name not in seen:  # a role is assumed from another profile
            seen.add(name)
            settings = self._settings(name)
            session = self._sections[self._config].get(f"sso-session {settings.get('sso_session')}", settings)
            if settings.keys() & _WAYS_IN:
                paths += [path for path in self._sections if self._section(path, name)]
            if region := session.get("sso_region"):
                paths.append(expand("~/.aws/sso/cache", self._environ))
                hosts += [f"{host}.{region}.amazonaws.com" for host in ("portal.sso", "oidc")]
            if "login_session" in settings:
                paths.append(expand("~/.aws/login/cache", self._environ))
                hosts.append(f"{self.region}.signin.aws.amazon.com")
            if token := settings.get("web_identity_token_file"):
                paths.append(Path(token))
            hosts += [sts] if "role_arn" in settings else []
            name = settings.get("source_profile", "")
        if not paths and (token := self._environ.get("AWS_WEB_IDENTITY_TOKEN_FILE")):
            return [token], [sts]
        return list(dict.fromkeys(map(str, paths))), list(dict.fromkeys(hosts))

    def _settings(self, name: str) -> dict[str, str]:
        return self._section(self._config, name) | self._section(self._keys, name)

    def _section(self, path: Path, name: str) -> dict[str, str]:
        return self._sections[path].get(f"profile {name}" if path == self._config and name != "default" else name, {})


def _sections(path: Path) -> dict[str, dict[str, str]]:
    import configparser

    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(path, encoding="utf-8")
    except (configparser.Error, ValueError):  # its message would quote the line, which may hold a key
        raise FleetError(f"Cannot read {path}. Repair that file, or move it away.") from None
    return {name: dict(parser[name]) for name in parser.sections()}
