"""Ray serves its metrics, with the names of actors and methods, to anyone. Ours ask for the cluster's token."""

import functools
import hmac
from collections.abc import Callable
from typing import Any

from rayrig._ray.hooks.http_guard import bearer


def guard_the_nodes(exporter: Any) -> None:
    """Releases differ in where they take the application from. A user's own server in this process stays open."""
    from prometheus_client import exposition

    stock_serve, stock_make = exporter.PrometheusStatsExporter.serve_http, exposition.make_wsgi_app

    @functools.wraps(stock_serve)
    def serve_http(self: Any) -> Any:
        exporter.make_wsgi_app = exposition.make_wsgi_app = _guarded(stock_make)
        try:
            return stock_serve(self)
        finally:
            exposition.make_wsgi_app = stock_make

    exporter.PrometheusStatsExporter.serve_http = serve_http


def guard_the_dashboards(head: Any) -> None:
    exposition = head.prometheus_client.exposition
    exposition.make_wsgi_app = _guarded(exposition.make_wsgi_app)


def _guarded(make: Callable[..., Any]) -> Any:
    def make_guarded(*arguments: Any, **options: Any) -> Any:
        application = make(*arguments, **options)
        expected = bearer().encode()

        def answer(request: dict[str, Any], respond: Callable[..., Any]) -> Any:
            if hmac.compare_digest(request.get("HTTP_AUTHORIZATION", "").encode(), expected):
                return application(request, respond)
            respond("401 Unauthorized", [("WWW-Authenticate", "Bearer")])
            return [b"Send the token from `rayrig dashboard --token` as a bearer token.\n"]

        return answer

    return make_guarded
