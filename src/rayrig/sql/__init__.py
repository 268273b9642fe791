"""Synapse SQL and PostgreSQL tables as Ray Datasets. Rows move between the workers and the server."""

import re

from rayrig._base.errors import RayrigError, need_extra
from rayrig.data._identity import Identity, TokenCredential
from rayrig.sql._database import Database
from rayrig.sql._postgresql import PostgreSQL
from rayrig.sql._synapse import Synapse

__all__ = ["Database", "postgresql", "synapse"]

_HOUR = 3600


def synapse(
    server: str,
    database: str,
    *,
    user: str | None = None,
    password: str | None = None,
    credential: TokenCredential | None = None,
    timeout: int = _HOUR,
) -> Database:
    """A Synapse SQL pool. `server` is WORKSPACE, WORKSPACE-ondemand for the serverless pool, or a host name.

    Sign in with a SQL `user` and `password`, or an Entra `credential`, by default this machine's identity.
    `timeout` is the seconds that one statement may take.
    """
    if not (match := re.fullmatch(r"(?:tcp:)?([\w.-]+)(?:[,:]([0-9]{1,5}))?", server.strip(), re.ASCII)):
        raise RayrigError("server must be a workspace's name, or a host with an optional port")
    if (user is None) != (password is None) or (user is not None and credential is not None):
        raise RayrigError("give both user and password, or an Entra credential")
    if credential is not None and not hasattr(credential, "get_token"):
        raise RayrigError("credential must be an Entra identity from azure-identity")
    need_extra("sql", "mssql_python", "pyarrow")
    host = match[1] if "." in match[1] or match[2] else f"{match[1]}.sql.azuresynapse.net"
    identity = Identity(credential, "https://database.windows.net/.default") if user is None else None
    return Database(Synapse(host, int(match[2] or 1433), database, user, password, identity, timeout))


def postgresql(uri: str, *, timeout: int = _HOUR) -> Database:
    """A PostgreSQL database, from postgresql://USER:PASSWORD@HOST:PORT/NAME."""
    if not uri.strip().startswith(("postgresql://", "postgres://")):
        raise RayrigError("expected postgresql://USER:PASSWORD@HOST:PORT/NAME")
    need_extra("sql", "adbc_driver_postgresql", "pyarrow")
    return Database(PostgreSQL(uri.strip(), timeout))
