"""The script's own `ray.init()`, which ray-on-aml left to it in some cases and not in others."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from rayrig._providers.azureml import usual_ports
from rayrig._ray import hooks

_redirects: dict[str | None, str] = {}


def allow_one_more(ray: Any) -> None:
    """A bare `getRay()` was connected in 0.1.4, and in 0.2.4 left that to the script. Both kinds must work."""
    stock = ray.init

    @functools.wraps(stock)
    def init(*arguments: Any, **options: Any) -> Any:
        ray.init = stock
        if not options.get("ignore_reinit_error"):
            ray.shutdown()
        return stock(*arguments, **options)

    ray.init = init


@contextlib.contextmanager
def redirected(ray: Any, head: str, address: str) -> Iterator[None]:
    """Scripts dial Ray Client, through which Ray Data, Train and Spark do not work. They get `address` instead."""
    _follow_redirects(ray)
    dialled = f"ray://{head}:{usual_ports.CLIENT}"
    _redirects[dialled] = address
    try:
        yield
    finally:
        del _redirects[dialled]


@functools.cache
def _follow_redirects(ray: Any) -> None:
    hooks.install()  # whose own `init` must get the real address
    stock = ray.init

    @functools.wraps(stock)
    def init(address: str | None = None, **options: Any) -> Any:
        needs_the_client = options.get("allow_multiple")
        return stock(address if needs_the_client else _redirects.get(address, address), **options)

    ray.init = init
