"""A stand-in for GitHub on loopback: the API for one repository, and git and LFS over HTTP for its bare copy."""

import base64
import json
import os
import subprocess
import threading
import traceback
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support import openapi
from tests.support.git import git

TOKEN, REPOSITORY, LABEL = "ghs_StandInToken0123456789", "octo/shop", "fleet:approved"
LIMIT = 65_536  # characters in a body
BOT = {"login": "github-actions[bot]", "type": "Bot"}
_REPO = "/repos/{owner}/{repo}"
_OPERATIONS = {
    "user": "GET /user",
    "repository": f"GET {_REPO}",
    "permission": f"GET {_REPO}/collaborators/{{username}}/permission",
    "issue": f"GET {_REPO}/issues/{{issue_number}}",
    "list_comments": f"GET {_REPO}/issues/{{issue_number}}/comments",
    "add_comment": f"POST {_REPO}/issues/{{issue_number}}/comments",
    "edit_comment": f"PATCH {_REPO}/issues/comments/{{comment_id}}",
    "list_pulls": f"GET {_REPO}/pulls",
    "open_pull": f"POST {_REPO}/pulls",
    "edit_pull": f"PATCH {_REPO}/pulls/{{pull_number}}",
}


class Reply(NamedTuple):
    status: int
    value: object
    headers: Mapping = {}


def refusal(status, message="No", **headers):
    value = {"message": message, "documentation_url": "https://docs.example/rest"}
    return Reply(status, value, {name.replace("_", "-"): text for name, text in headers.items()})


def invalid(message):
    reply = refusal(422, "Validation Failed")
    return reply._replace(value={**reply.value, "errors": [{"code": "custom", "message": message}]})


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def serve(self):
        hub, url = self.server.hub, urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        hub.authorizations.append(self.headers.get("Authorization"))
        try:
            answer = (hub.serve_git if ".git/" in url.path else hub.serve_api)(self.command, url, self.headers, data)
        except Exception:
            answer = 500, {}, b""
            hub.faults.append(traceback.format_exc(limit=4)[:3000])
        if answer:
            status, headers, content = answer
            self.send_response(status)
            for name, text in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, text)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_PUT = serve


class GitHub:
    """`folder` gets the bare repository. `before[OPERATION]` lists stand-ins for that operation's next replies.

    An entry there is a Reply, or a function of the real operation that returns one, or None to hang up.
    """

    def __init__(self, folder):
        self.folder, self.bare, self.name = folder, folder / f"{REPOSITORY}.git", REPOSITORY
        self.user = BOT  # whose token it is
        self.permissions = {"maintainer": "write", "stranger": "read"}
        self.issues, self.comments, self.pulls = {}, [], []
        self.lfs, self.lfs_uploads, self.lfs_is_full = {}, [], False
        self.page_size, self.git_moved_to = 100, None
        self.before, self.calls, self.authorizations, self.faults = {}, [], [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.site = f"http://127.0.0.1:{self._server.server_port}"
        self.api, self.url = f"{self.site}/api/v3", f"{self.site}/{REPOSITORY}.git"
        self.env = {"GITHUB_API_URL": self.api, "GH_TOKEN": TOKEN}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self.faults, self.faults[0]

    def host(self, repository):
        """Become this repository's `origin`."""
        git(repository, "clone", "--quiet", "--bare", "--template=", ".", self.bare)
        git(repository, "remote", "add", "origin", self.url)

    def check_out(self, folder):
        """Make a fresh clone that has no login, as Actions does."""
        git(self.bare, "clone", "--quiet", "--no-local", "--template=", ".", folder)
        git(folder, "remote", "set-url", "origin", self.url)
        return folder

    def add_issue(self, number, title, body, labels=(LABEL,)):
        labels = [{"name": name} for name in labels]
        self.issues[number] = {"number": number, "title": title, "body": body, "state": "open", "labels": labels}
        self.issues[number]["user"] = {"login": "stranger"}
        return self.issues[number]

    def labelled(self, number, by="maintainer", label=LABEL):
        """The event in which someone labelled the issue, as it is now."""
        schema, repository = openapi.named("webhook-issues-labeled"), {"full_name": REPOSITORY}
        event = {"issue": self.issues[number], "label": {"name": label}, "sender": {"login": by}}
        openapi.check(event := openapi.filled({**event, "repository": repository}, schema), schema)
        return event

    def serve_git(self, method, url, headers, data):
        if headers.get("Authorization") != "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode():
            return 401, {"WWW-Authenticate": 'Basic realm="GitHub"'}, b""
        if self.git_moved_to:
            return 301, {"Location": f"{self.git_moved_to}{url.path}?{url.query}"}, b""
        if "/info/lfs/" in url.path:
            return self._serve_lfs(method, url.path.rpartition("/")[2], data)
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(self.folder), "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"REQUEST_METHOD": method, "PATH_INFO": url.path, "QUERY_STRING": url.query, "REMOTE_USER": "token"}
        env |= {"CONTENT_TYPE": headers.get("Content-Type", ""), "GIT_PROTOCOL": headers.get("Git-Protocol", "")}
        env["HTTP_CONTENT_ENCODING"] = headers.get("Content-Encoding", "")
        done = subprocess.run(["git", "http-backend"], input=data, env=env, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(fields.pop("Status", "200")[:3]), fields, content

    def _serve_lfs(self, method, name, data):
        """Uploads, by git-lfs's batch API."""
        if method == "PUT":
            self.lfs[name] = data
            self.lfs_uploads.append(data)
            return 200, {}, b""
        json_type = {"Content-Type": "application/vnd.git-lfs+json"}
        if name != "batch":  # locks
            return 200, json_type, b"{}"
        if self.lfs_is_full:
            return 403, json_type, json.dumps({"message": "Over its data quota"}).encode()
        objects = json.loads(data)["objects"]
        for each in (each for each in objects if each["oid"] not in self.lfs):
            each["actions"] = {"upload": {"href": f"{self.url}/info/lfs/objects/{each['oid']}"}}
        return 200, json_type, json.dumps({"objects": objects}).encode()

    def serve_api(self, method, url, headers, data):
        path, query, body = url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query)), json.loads(data or "null")
        operations = {name: openapi.Operation(each) for name, each in _OPERATIONS.items() if each.startswith(method)}
        name, operation = next((name, each) for name, each in operations.items() if each.match(path) is not None)
        parameters = {**operation.match(path), **query}
        operation.check_request(parameters, body)
        self.calls.append(name)

        def real():
            if headers.get("Authorization") != f"Bearer {TOKEN}":
                return refusal(401, "Bad credentials")
            if "repo" in parameters and (asked := f"{parameters['owner']}/{parameters['repo']}") != self.name:
                moved = f"{self.site}{url.path.replace(asked, self.name)}?{url.query}"
                return refusal(307, "Moved", Location=moved) if asked == REPOSITORY else refusal(404, "Not Found")
            if body and len(body.get("body", "")) > LIMIT:
                return invalid(f"body is too long (maximum is {LIMIT} characters)")
            reply = getattr(self, f"_{name}")(parameters, body)
            return self._page(reply, url.path, query) if isinstance(reply, list) else reply

        instead = self.before[name].pop(0) if self.before.get(name) else lambda real: real()
        if not (reply := instead(real) if callable(instead) else instead):
            return None
        content = json.dumps(operation.reply(reply.status, reply.value)).encode()
        return reply.status, {"Content-Type": "application/json", **reply.headers}, content

    def _page(self, entries, path, query):
        size, page = min(self.page_size, int(query.get("per_page", 30))), int(query.get("page", 1))
        link = f'<{self.site}{path}?{urlencode({**query, "page": page + 1})}>; rel="next"'
        return Reply(200, entries[(page - 1) * size : page * size], {"Link": link} if entries[page * size :] else {})

    def _user(self, *_):
        return refusal(403, "Resource not accessible by integration") if self.user == BOT else Reply(200, self.user)

    def _repository(self, *_):
        return Reply(200, {"full_name": self.name, "default_branch": "main"})

    def _permission(self, parameters, _):
        permission = self.permissions.get(parameters["username"])
        return Reply(200, {"permission": permission}) if permission else refusal(404, "Not Found")

    def _issue(self, parameters, _):
        issue = self.issues.get(int(parameters["issue_number"]))
        return Reply(200, issue) if issue else refusal(404, "Not Found")

    def _list_comments(self, parameters, _):
        return [each for each in self.comments if each["issue_url"] == parameters["issue_number"]]

    def _add_comment(self, parameters, body):
        issue = parameters["issue_number"]
        self.comments.append({"id": len(self.comments), "issue_url": issue, "user": self.user, **body})
        return Reply(201, self.comments[-1])

    def _edit_comment(self, parameters, body):
        (comment := self.comments[int(parameters["comment_id"])]).update(body)
        return Reply(200, comment)

    def _list_pulls(self, parameters, _):
        found = [each for each in self.pulls if each["state"] == parameters.get("state", "open")]
        return [each for each in found if parameters.get("head") in (None, each["head"]["label"])]

    def _open_pull(self, _, body):
        head, label = body["head"], f"{self.name.partition('/')[0]}:{body['head']}"
        if self._list_pulls({"head": label}, None):
            return invalid(f"A pull request already exists for {label}.")
        if not git(self.bare, "rev-list", f"refs/heads/{body['base']}..refs/heads/{head}"):
            return invalid(f"No commits between {body['base']} and {head}")
        number = 100 + len(self.pulls)
        pull = {"number": number, "state": "open", "html_url": f"{self.site}/{self.name}/pull/{number}", "draft": False}
        self.pulls.append({**pull, **body, "head": {"ref": head, "label": label}, "base": {"ref": body["base"]}})
        return Reply(201, self.pulls[-1])

    def _edit_pull(self, parameters, body):
        pull = self.pulls[int(parameters["pull_number"]) - 100]
        pull.update(body, base={"ref": body.get("base", pull["base"]["ref"])})
        return Reply(200, pull)
