"""A schema registry that takes any text, as the stack's registry refuses some that Confluent's takes."""

import json
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from urllib.parse import unquote


class Registry:
    """Each client has a path of its own, under which its subjects are noted. Ids are shared."""

    def __init__(self) -> None:
        self.schemas: list[str] = []
        self.subjects: defaultdict[str, set[str]] = defaultdict(set)
        registry, lock = self, Lock()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.reply(404, {"error_code": 40401, "message": "Subject not found."})

            def do_POST(self) -> None:
                schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"]
                _, client, _, subject, *_ = self.path.split("/")
                with lock:
                    registry.subjects[client].add(unquote(subject))
                    if schema not in registry.schemas:
                        registry.schemas.append(schema)
                self.reply(200, {"id": registry.schemas.index(schema) + 1})

            def reply(self, status: int, body: object) -> None:
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, format: str, *args: object) -> None:
                """Requests are not logged."""

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
