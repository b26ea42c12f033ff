"""Serves a folder to firmware: FOLDER PORT [CERTIFICATE KEY].

GRUB finds a header only by its capitals, which the Rust server does not write.
"""

import functools
import http.server
import socket
import ssl
import sys

folder, port, *credentials = sys.argv[1:]
# Over TLS, the firmware cannot go on after a server has closed its connection.
http.server.SimpleHTTPRequestHandler.protocol_version = "HTTP/1.1"
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
# This takes IPv4 too.
http.server.ThreadingHTTPServer.address_family = socket.AF_INET6
server = http.server.ThreadingHTTPServer(("::", int(port)), handler)
if credentials:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # It has no elliptic curves either, which Python would insist on.
    context.set_ciphers("DEFAULT")
    context.load_cert_chain(credentials[0], credentials[1])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
