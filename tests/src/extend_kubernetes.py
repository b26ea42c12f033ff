"""Usage: extend_kubernetes.py PEM

What a controller's author runs as a plain process, on port 9443: a webhook that refuses everything, one that converts,
and an aggregated API that says who is asking.
"""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def answer(self, body: object) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self) -> None:
        if self.path.endswith("/whoami"):
            self.answer(self.headers["X-Remote-User"])
        elif self.path.startswith("/apis/job.example.com/v1"):
            self.answer({"kind": "APIResourceList", "groupVersion": "job.example.com/v1", "resources": []})
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        if review["kind"] == "ConversionReview":
            changes = {"apiVersion": request["desiredAPIVersion"], "convertedBy": "the job"}
            objects = [{**original, **changes} for original in request["objects"]]
            response: dict[str, object] = {"result": {"status": "Success"}, "convertedObjects": objects}
        else:
            response = {"allowed": False, "status": {"message": "the job refuses this"}}
        self.answer({**review, "response": {"uid": request["uid"], **response}})


server = ThreadingHTTPServer(("", 9443), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1])
server.socket = context.wrap_socket(server.socket, server_side=True)
print("serving", flush=True)
server.serve_forever()
