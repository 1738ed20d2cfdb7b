"""The pi CLI."""

from collections.abc import Mapping

from fleet.agents.provider import Launch, Login, Provider, Reader, Request, Site


class Pi(Provider):
    program = "pi"
    install = "npm install -g @earendil-works/pi-coding-agent"

    def refusal(self, request: Request) -> str | None:
        return None

    def login(self, request: Request, environ: Mapping[str, str]) -> Login:
        raise NotImplementedError

    def start(self, request: Request, site: Site) -> tuple[Launch, Reader]:
        raise NotImplementedError


PROVIDER = Pi()
