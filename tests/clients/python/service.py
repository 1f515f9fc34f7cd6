"""A service, or with ROLE=worker a worker, that is instrumented with the official Python client."""

import itertools
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, Counter, Histogram, generate_latest

REQUESTS = Counter("shop_request_count", "Requests served", ["method", "endpoint", "http_status"])
LATENCY = Histogram("shop_request_latency_seconds", "Time to serve a request", ["endpoint"])
MAILS = Counter("mails", "Mails that were taken from the queue", ["outcome"])
SERVED = itertools.count(1)


def fails() -> bool:
    return os.environ.get("FAULT") == "errors" and next(SERVED) % 10 == 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        with LATENCY.labels(self.path).time():
            status = 500 if self.path == "/" and fails() else 200
        REQUESTS.labels("GET", self.path, status).inc()
        self.send_response_only(status)
        self.send_header("Content-Type", CONTENT_TYPE_LATEST)
        self.end_headers()
        if self.path == "/metrics":
            self.wfile.write(generate_latest())


def work() -> None:
    while True:
        time.sleep(0.04)
        MAILS.labels("bounced" if fails() else "sent").inc()


if os.environ.get("ROLE") == "worker":
    threading.Thread(target=work, daemon=True).start()
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("", 8080), Handler).serve_forever()
