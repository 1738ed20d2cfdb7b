"""The user's Gemini login, endpoint and default model, from their variables and their ~/.gemini."""

import re
from collections.abc import Mapping

from fleet.agents.credentials import Credentials
from fleet.agents.home import read_settings, user_folder
from fleet.agents.provider import Request
from fleet.base.files import read_text

FIX = "set GEMINI_API_KEY"
RENEW = "run `gemini` once to renew it for an hour, or set GEMINI_API_KEY, which lasts"
ASSIGNMENT = re.compile(r"""^[ \t]*(?:export )?(\w+)[ \t]*=[ \t]*(?:"(.*?)"|'(.*?)'|([^#\n]*))""", re.MULTILINE)


class GeminiCredentials(Credentials):
    """Finds Vertex AI's credentials if that is selected; else a key, and failing that the Google login."""

    def __init__(self, request: Request, environ: Mapping[str, str]) -> None:
        self._folder = user_folder(environ, "GEMINI_CLI_HOME", "") / ".gemini"
        saved = ASSIGNMENT.findall(read_text((self._folder / ".env").resolve(), 1_000_000) or "")
        super().__init__({**{name: "".join(value).strip() for name, *value in saved}, **environ}, FIX)
        theirs = read_settings(self._folder / "settings.json")
        self.model = request.model or self.environ.get("GEMINI_MODEL") or theirs["model"]["name"].text
        self.take(("GEMINI_API_KEY_AUTH_MECHANISM", "GOOGLE_GENAI_API_VERSION"))
        self.use_header_variable("GEMINI_CLI_CUSTOM_HEADERS", "([^,:]+):([^,]*)")
        self.shell = {key: value for key, value in theirs["tools"]["shell"].table.items() if key == "inactivityTimeout"}
        self.method = "gemini-api-key"
        selected = theirs["security"]["auth"]["selectedType"].text
        if selected == "vertex-ai" or self.environ.get("GOOGLE_GENAI_USE_VERTEXAI", "").lower() == "true":
            self._use_vertex()
        elif self.environ.get("GEMINI_API_KEY") or self.environ.get("GOOGLE_GEMINI_BASE_URL"):
            self._use_key()
        else:
            self._use_subscription()

    def _use_key(self) -> None:
        self.set_secret("GEMINI_API_KEY", self.environ.get("GEMINI_API_KEY"), "GEMINI_API_KEY")
        self.take(("GOOGLE_GEMINI_BASE_URL",))
        self.endpoints.append(self.env.get("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"))
        self.found("GOOGLE_GEMINI_BASE_URL, with no key")
        self.env.setdefault("GEMINI_API_KEY", "none")  # gemini will not start without one

    def _use_vertex(self) -> None:
        self.method = "vertex-ai"
        self.take(("GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT_ID", "GOOGLE_CLOUD_LOCATION", "GOOGLE_VERTEX_BASE_URL"))
        self.endpoints.append(self.env.get("GOOGLE_VERTEX_BASE_URL", ""))
        if "GOOGLE_API_KEY" in self.env:
            self.found("GOOGLE_API_KEY")
        self.fix = "set GOOGLE_API_KEY, or GOOGLE_CLOUD_PROJECT and a service account's key"
        self.use_vertex([self.env.setdefault("GOOGLE_CLOUD_LOCATION", "global"), "global"])

    def _use_subscription(self) -> None:
        path = self._folder / "oauth_creds.json"
        saved = read_settings(path)
        if saved["access_token"].text:
            self.method = "oauth-personal"
            self.take(("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID", "CODE_ASSIST_ENDPOINT"))
            self.env["GOOGLE_GENAI_USE_GCA"] = "true"
            self.set_secret("GOOGLE_CLOUD_ACCESS_TOKEN", saved["access_token"].text)
            self.endpoints.append(self.env.get("CODE_ASSIST_ENDPOINT", "https://cloudcode-pa.googleapis.com"))
            self.subscribe(f"the Google login in {path}", RENEW, saved["expiry_date"].number / 1000)
