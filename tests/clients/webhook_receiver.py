"""Takes webhooks with the libraries of Standard Webhooks and CloudEvents, and prints each event.

Usage: SECRET_FILE. It refuses what comes to /dead, and everything while the file `away` exists.
"""

import json
import pathlib
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook

verifier = Webhook(pathlib.Path(sys.argv[1]).read_text().strip())


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        verifier.verify(body, headers)
        event = from_http_event(HTTPMessage(headers, body))
        assert event.get_id() == headers["webhook-id"]
        refuses = self.path == "/dead" or pathlib.Path("away").exists()
        if not refuses:
            taken = {"path": self.path, "type": event.get_type()}
            print(json.dumps(taken | event.get_data()), flush=True)
        self.send_response(503 if refuses else 204)
        self.end_headers()


server = HTTPServer(("127.0.0.1", 0), Receiver)
print(f"listening on http://127.0.0.1:{server.server_port}", file=sys.stderr)
server.serve_forever()
