"""The HTTP servers of Ray's daemons answer only their owner, or a caller with the token.

The dashboard, the job agent and the runtime_env agent each run code for whoever calls. Ray's TLS does not cover them,
and a Ray before 2.52 has no tokens. The raylet sends none either, so a caller on this host is known by its socket.
"""

import functools
import hmac
import os
import socket
import sys
from pathlib import Path
from typing import Any

from rayrig._base.host import peers

_DAEMONS = ("/ray/dashboard/dashboard.py", "/ray/dashboard/agent.py", "/ray/_private/runtime_env/agent/main.py")


def guard_the_daemons(web: Any) -> None:
    """A fork server imports aiohttp before it is any daemon, so each application decides as it is made."""
    stock = web.Application.__init__

    async def guard(request: Any, handler: Any) -> Any:
        connection = request.transport and request.transport.get_extra_info("socket")
        shown = os.fsencode(request.headers.get("Authorization", ""))
        if hmac.compare_digest(shown, bearer().encode()) or (
            connection and (connection.family == socket.AF_UNIX or peers.is_ours(connection))
        ):
            return await handler(request)
        return web.Response(status=401, text="This cluster belongs to another user.\n")

    @functools.wraps(stock)
    def init(application: Any, *arguments: Any, **options: Any) -> None:
        stock(application, *arguments, **options)
        if "".join(sys.argv[:1]).endswith(_DAEMONS) and "RAY_AUTH_TOKEN_PATH" in os.environ:
            application.middlewares.insert(0, web.middleware(guard))

    web.Application.__init__ = init


def show_the_token_to_job_agents(job_head: Any) -> None:
    """The dashboard calls them on other nodes too."""
    stock = job_head.JobAgentSubmissionClient.__init__

    @functools.wraps(stock)
    def init(client: Any, *arguments: Any, **options: Any) -> None:
        stock(client, *arguments, **options)
        client._session.headers["Authorization"] = bearer()

    job_head.JobAgentSubmissionClient.__init__ = init


def bearer() -> str:
    return f"Bearer {Path(os.environ['RAY_AUTH_TOKEN_PATH']).read_text()}"
