"""A stand-in for the Hugging Face Hub on loopback, with the calls that its client makes to download a model."""

import hashlib
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

_CALL = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|commits|resolve)/([^/]+)/?(.*))?")


def _digest(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def local_hub(home):
    """`publish` makes a checkpoint a model's newest commit, and `env` points a process at this Hub."""
    history = defaultdict(dict)

    def publish(name, commit, checkpoint):
        files = (each for each in checkpoint.rglob("*") if each.is_file())
        history[name][commit] = {str(file.relative_to(checkpoint)): file.read_bytes() for file in files}

    hub = SimpleNamespace(publish=publish)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, call, revision, file = _CALL.fullmatch(urlsplit(self.path).path).groups()
            commits = history[name]
            commit = next(reversed(commits), None) if revision in (None, "main") else revision
            if (files := commits.get(commit)) is None or (call == "resolve" and file not in files):
                return self.send_error(404)
            if call == "resolve":
                body = files[file]
            elif call == "tree":
                tree = [{"type": "file", "path": path, "size": len(f), "oid": _digest(f)} for path, f in files.items()]
                body = json.dumps(tree).encode()
            elif call == "commits":
                details = {"authors": [], "date": "2024-01-01T00:00:00.000Z", "title": "", "message": ""}
                body = json.dumps([{"id": each, **details} for each in commits]).encode()
            else:
                body = json.dumps({"id": name, "sha": commit, "siblings": [{"rfilename": f} for f in files]}).encode()
            self.send_response(200)
            for name, value in {"content-length": len(body), "etag": _digest(body), "x-repo-commit": commit}.items():
                self.send_header(name, str(value))
            self.end_headers()
            return self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub.env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(home), "HF_TOKEN": ""}
        hub.env["HF_HUB_CACHE"] = str(home / "hub")
        yield hub
        server.shutdown()
