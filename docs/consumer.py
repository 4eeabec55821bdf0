"""Verifies and prints runbell's events.

pip install standardwebhooks cloudevents
SECRET=whsec_... python consumer.py 8000
"""

import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook, WebhookVerificationError

webhook = Webhook(os.environ["SECRET"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        headers = dict(self.headers)
        try:
            webhook.verify(body, headers)
        except WebhookVerificationError:
            self.send_error(401)
            return
        event = from_http_event(HTTPMessage(headers, body))
        # An event can come twice. Skip an id that you have handled.
        sys.stdout.write(f"{event.get_id()} {event.get_type()} {event.get_subject()}\n")
        sys.stdout.flush()
        self.send_response(204)
        self.end_headers()


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(f"Listening on port {server.server_port}", flush=True)
server.serve_forever()
