"""Ray's own commands and clients, when they are used inside a cluster of ours."""

import contextlib
import functools
import json
import os
import re
import socket
from collections.abc import Callable
from typing import Any

from rayrig._ray.hooks import command, init_request, this_node, warn
from rayrig._ray.hooks.job import SUBMITTED
from rayrig._ray.hooks.this_node import JOBS, NAMESPACE

SEEN_JOBS = b"seen/"  # in the GCS, for each Ray job whose bad ending a program has learnt of or caused
_RAYS_USUAL_PORT = 8265
_NEEDLESS = {
    "start": "rayrig has started Ray on every node, so `ray start` and its options do nothing; remove that line",
    "stop": "rayrig stops Ray when the command ends, so `ray stop` does nothing; remove that line",
}


def leave_the_cluster_to_us(scripts: Any) -> None:
    """`ray stop` would kill each Ray on the host by name, and `ray start` make a second one."""

    def instead(name: str, stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def callback(*arguments: Any, **options: Any) -> Any:
            if name == "start" and (ours := command.current()):
                ours.note_ray_start()
            if this_node.PROGRAM in os.environ or "RAY_JOB_ID" in os.environ:
                return warn(_NEEDLESS[name])
            return stock(*arguments, **options)

        return callback

    for name in _NEEDLESS:
        verb = scripts.cli.commands[name]
        verb.callback = instead(name, verb.callback)


def find_our_dashboard(sdk: Any) -> None:
    """Lead Ray's clients to this cluster's dashboard, once that has started.

    Ray's usual port may be another user's, and the head's may be taken on this node.
    """
    stock = sdk.get_job_submission_client_cluster_info

    @functools.wraps(stock)
    def cluster_info(address: str, **options: Any) -> Any:
        node = this_node.read()
        named = re.fullmatch(r"(localhost|[\d.]+):(\d+)/?", address)
        if node and node.dashboard_ports and named and named[1] in ("localhost", "127.0.0.1", "0.0.0.0", node.address):
            here, on_head = node.dashboard_ports
            if int(named[2]) in (_RAYS_USUAL_PORT, on_head, here):
                address = f"127.0.0.1:{here}"
                _wait_for_the_dashboard(here)
        return stock(address, **options)

    sdk.get_job_submission_client_cluster_info = cluster_info


def _wait_for_the_dashboard(port: int) -> None:
    """It starts on first use, which on a busy machine takes longer than the state API allows for an answer."""
    with (
        contextlib.suppress(OSError),  # the client's own request will meet that too, and report it
        socket.create_connection(("127.0.0.1", port), this_node.DASHBOARD_START_SECONDS) as connection,
    ):
        connection.sendall(b"HEAD /favicon.ico HTTP/1.0\r\n\r\n")
        connection.recv(1 << 16)


def submit_with_our_surroundings(sdk: Any) -> None:
    """On stock Ray, a job has the variables and the mask of the script that ran `ray start`."""
    stock = sdk.JobSubmissionClient.submit_job

    @functools.wraps(stock)
    def submit_job(client: Any, *, runtime_env: Any = None, **options: Any) -> Any:
        from ray._raylet import GcsClient

        node, ours = this_node.read(), command.current()
        if not (node and ours and _is_of_this_cluster(client)):
            return stock(client, runtime_env=runtime_env, **options)
        with init_request.granted(node, ours, {}, runtime_env, joins=True):
            key, told = os.urandom(8).hex(), json.dumps(ours.for_workers()).encode()
            GcsClient(address=ours.ray_address).internal_kv_put(JOBS + key.encode(), told, True, NAMESPACE, 60)
            marked = {**((runtime_env or {}).get("env_vars") or {}), SUBMITTED: key}
            return stock(client, runtime_env={**(runtime_env or {}), "env_vars": marked}, **options)

    sdk.JobSubmissionClient.submit_job = submit_job


def note_endings_seen(sdk: Any) -> None:
    """What a command does about a failed job is its own affair; see `_ray/ray_jobs.py` for the others."""
    stock_info, stock_stop = sdk.JobSubmissionClient.get_job_info, sdk.JobSubmissionClient.stop_job

    def note(client: Any, job: str) -> None:
        from ray._raylet import GcsClient

        if _is_of_this_cluster(client) and (address := os.environ.get("ip_head")):  # noqa: SIM112 - Ray's spelling
            GcsClient(address=address).internal_kv_put(SEEN_JOBS + job.encode(), b"", True, NAMESPACE, 60)

    @functools.wraps(stock_info)
    def get_job_info(client: Any, job_id: str) -> Any:
        info = stock_info(client, job_id)
        if info.status in ("FAILED", "STOPPED"):
            note(client, info.submission_id or job_id)
        return info

    @functools.wraps(stock_stop)
    def stop_job(client: Any, job_id: str) -> Any:
        note(client, job_id)
        return stock_stop(client, job_id)

    sdk.JobSubmissionClient.get_job_info, sdk.JobSubmissionClient.stop_job = get_job_info, stop_job


def _is_of_this_cluster(client: Any) -> bool:
    ports = node.dashboard_ports if (node := this_node.read()) else ()
    return bool(ports) and client.get_address().rstrip("/") == f"http://127.0.0.1:{ports[0]}"
