"""Runs in a sandbox. Port 8000 describes a request or says what it is told; 8001 is a WebSocket."""

import asyncio
import hashlib
import json
import threading
import time
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import websockets


class Handler(BaseHTTPRequestHandler):
    def read_body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        return body

    def answer(self):
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(self.path).query)
        if "raw" in query:
            self.wfile.write(query["raw"][0].encode() * int(query.get("times", [1])[0]))
            time.sleep(500 if "hold" in query else 0)
            return
        digest = hashlib.sha256(self.read_body()).hexdigest()
        seen = {
            "method": self.command,
            "path": self.path,
            "headers": dict(self.headers),
            "names": self.headers.keys(),
            "body": digest,
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(seen).encode())

    do_GET = do_POST = do_PUT = do_HEAD = answer


async def echo(link):
    await link.send(json.dumps({"path": link.path, "headers": dict(link.request_headers)}))
    async for message in link:
        await link.send(message)


async def main():
    async with websockets.serve(echo, "::1", 8001, max_size=None):
        threading.Thread(
            target=ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever
        ).start()
        print("ready", flush=True)
        await asyncio.Future()


asyncio.run(main())
