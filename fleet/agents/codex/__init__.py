"""The codex CLI."""

from collections.abc import Mapping

from fleet.agents.provider import Launch, Login, Provider, Reader, Request, Site


class Codex(Provider):
    program = "codex"
    install = "npm install -g @openai/codex"

    def refusal(self, request: Request) -> str | None:
        return None

    def login(self, request: Request, environ: Mapping[str, str]) -> Login:
        raise NotImplementedError

    def start(self, request: Request, site: Site) -> tuple[Launch, Reader]:
        raise NotImplementedError


PROVIDER = Codex()
