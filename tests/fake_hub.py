"""A server on this machine that speaks enough of the Hub's protocol for the real client."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_fake"
REPO = r"([^/]+/[^/]+)"


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)
    gated: bool = False
    refused: bool = False

    def commit(self, files):
        oid = hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()
        self.commits[oid] = self.files | files
        return oid

    @property
    def head(self):
        return next(reversed(self.commits), None)

    @property
    def files(self):
        return self.commits.get(self.head, {})


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reset(self):
        self.repos, self.blobs, self.requests, self.received = {}, {}, [], b""
        self.down = self.always_public = False


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append((self.command, path))
        hub.received += f"{self.path}\n{self.headers}".encode() + self.body
        if hub.down:
            return None
        self.known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        for method, pattern, answer in [
            ("POST", "/api/repos/create", self.create),
            ("POST", "/api/validate-yaml", lambda: self.reply({})),
            ("PUT", "/blobs/(.+)", self.put_blob),
        ]:
            if self.command == method and (match := re.fullmatch(pattern, path)):
                return answer(*match.groups())
        for pattern, answer in [
            (f"/api/models/{REPO}", self.info),
            (f"/api/models/{REPO}/preupload/main", self.preupload),
            (f"/api/models/{REPO}/commit/main", self.commit),
            (rf"/{REPO}\.git/info/lfs/objects/batch", self.batch),
            (f"/{REPO}/resolve/([^/]+)/(.+)", self.resolve),
        ]:
            if match := re.fullmatch(pattern, path):
                repo = hub.repos.get(match[1])
                if repo is None or (repo.private and not self.known):
                    return self.reply(
                        {}, 404 if self.known else 401, {"X-Error-Code": "RepoNotFound"}
                    )
                return answer(repo, *match.groups())
        return self.reply({}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def reply(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def create(self):
        if not self.known:
            return self.reply({"error": "Invalid token"}, 401)
        request = json.loads(self.body)
        name = f"{request['organization']}/{request['name']}"
        private = request.get("visibility") == "private" or request.get("private", False)
        status = 409 if name in self.server.repos else 200
        self.server.repos.setdefault(name, Repo(private and not self.server.always_public))
        return self.reply({"url": f"{self.server.url}/{name}"}, status)

    def info(self, repo, name):
        about = {"id": name, "private": repo.private, "gated": repo.gated, "sha": repo.head}
        self.reply(about | {"cardData": {"license": "mit"}})

    def preupload(self, *_):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        files = [
            {"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in modes.items()
        ]
        self.reply({"files": files})

    def batch(self, *_):
        objects = json.loads(self.body)["objects"]
        for blob in objects:
            blob["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{blob['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def put_blob(self, oid):
        self.server.blobs[oid] = self.body
        self.reply({}, 200 if hashlib.sha256(self.body).hexdigest() == oid else 400)

    def commit(self, repo, name):
        files = {}
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
                self.server.received += files[value["path"]]
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
        oid = repo.commit(files)
        self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{oid}", "commitOid": oid})

    def resolve(self, repo, _, revision, file):
        if repo.refused:
            return self.reply({}, 403)
        if repo.gated and not self.known:
            return self.reply({}, 401, {"X-Error-Code": "GatedRepo"})
        oid = repo.head if revision == "main" else revision
        if oid not in repo.commits:
            return self.reply({}, 404, {"X-Error-Code": "RevisionNotFound"})
        if (content := repo.commits[oid].get(file)) is None:
            return self.reply({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": oid})
        tag = hashlib.sha256(content).hexdigest()
        return self.reply(content, 200, {"X-Repo-Commit": oid, "ETag": f'"{tag}"'})

    def log_message(self, *_):
        pass
