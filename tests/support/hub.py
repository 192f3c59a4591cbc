"""A stand-in for the Hugging Face Hub on loopback, with the calls that its client makes to download a model."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit


def _digest(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def local_hub(home):
    """It has one model, owner/model, whose `checkpoint` the test may change. `env` points a process at it."""
    hub = SimpleNamespace(checkpoint=None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            files = {file.name: file.read_bytes() for file in sorted(hub.checkpoint.iterdir())}
            commit, path = _digest(b"".join(files.values())), urlsplit(self.path).path
            if re.fullmatch("/api/models/owner/model(/revision/.+)?", path):
                siblings = [{"rfilename": name} for name in files]
                body = json.dumps({"id": "owner/model", "sha": commit, "siblings": siblings}).encode()
            elif path.startswith("/api/models/owner/model/tree/"):
                tree = [{"type": "file", "path": name, "size": len(f), "oid": _digest(f)} for name, f in files.items()]
                body = json.dumps(tree).encode()
            elif not path.startswith("/owner/model/resolve/") or (body := files.get(path.rpartition("/")[2])) is None:
                return self.send_error(404)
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
