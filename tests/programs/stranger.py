"""stranger.py HOST:PORT...: call each port as someone without the token would, and say which calls were answered."""

import http.client
import importlib
import json
import pkgutil
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import ray.core.generated

PAGES = [
    *(("GET", it) for it in ("/api/jobs/", "/api/v0/nodes", "/api/version", "/logs/", "/metrics", "/nodes")),
    *(("POST", it) for it in ("/api/job_agent/jobs/", "/get_runtime_envs_info", "/get_or_create_runtime_env")),
]
REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED)
MODULES = [it.name for it in pkgutil.iter_modules(ray.core.generated.__path__) if it.name.endswith("_pb2")]
SERVICES = [
    service
    for name in MODULES
    for service in importlib.import_module(f"ray.core.generated.{name}").DESCRIPTOR.services_by_name.values()
]
METHODS = [f"/{service.full_name}/{method.name}" for service in SERVICES for method in service.methods]


def over_http(host, port):
    for verb, path in PAGES:
        try:
            connection = http.client.HTTPConnection(host, port, timeout=30)
            connection.request(verb, path, headers={"User-Agent": "x" * 64})  # enough for any handshake
            yield f"{verb} {path}", connection.getresponse().status in (401, 403)
        except (OSError, http.client.HTTPException):
            return


def over_grpc(host, port):
    with grpc.insecure_channel(f"{host}:{port}") as channel:
        for method in METHODS:
            try:
                list(channel.unary_stream(method)(b"", timeout=30))
                yield method, False
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNAVAILABLE:
                    return
                yield method, error.code() in REFUSALS


def over_tls(host, port):
    """A server that asks for a certificate hangs up, where an open one would begin HTTP/2."""
    context = ssl._create_unverified_context()
    context.set_alpn_protocols(["h2"])
    connection = http.client.HTTPSConnection(host, port, timeout=30, context=context)
    try:
        connection.connect()
        connection.sock.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
        yield "TLS", not connection.sock.recv(9)
    except OSError as error:
        yield from [("TLS", True)] if "WRONG_VERSION" not in str(error) else []


def call(address):
    host, _, port = address.rpartition(":")
    calls = [call for way in (over_http, over_grpc, over_tls) for call in way(host, int(port))]
    return address, {"tried": len(calls), "answered": [name for name, was_refused in calls if not was_refused]}


with ThreadPoolExecutor(len(sys.argv)) as pool:
    print("RESULT", json.dumps(dict(pool.map(call, sys.argv[1:]))))
