"""A token for the ranks of a job of the user's own, which brings no secret. They get it as those of our jobs do."""

import asyncio
import os
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from rayrig._base.errors import RayrigError
from rayrig._base.model.failure import CLUSTER_FAILED
from rayrig._providers.azureml import token_server
from rayrig._providers.azureml.keys import KeyPair
from rayrig._providers.azureml.manifest import HEAD_TAG, Notice, notice_in
from rayrig._providers.azureml.tracking import Tracking
from rayrig._run.agent_spec import AgentSpec
from rayrig._run.record import Contact
from rayrig._transport.tcp import meeting

_LOOK_SECONDS = 0.1


def with_token(spec: AgentSpec, environ: Mapping[str, str] = os.environ) -> AgentSpec:
    """It returns once this rank has the token, and on rank 0 once all have."""
    tracking = Tracking.of_this_job(environ)
    try:
        contact = asyncio.run(_ask(spec, tracking) if spec.placement.rank else _hand_out(spec, tracking))
    except RayrigError as error:
        remedy = f"{error.remedy} Ranks that have one RAYRIG_SECRET meet without the tracking service.".strip()
        raise RayrigError(error.message, remedy, status=CLUSTER_FAILED) from None
    return replace(spec, contact=contact)


async def _ask(spec: AgentSpec, tracking: Tracking) -> Contact:
    def find() -> Notice | None:
        return notice_in(tracking.tags())

    return (await token_server.call(find, tracking.credential, {}, spec.settings.start_timeout)).contact


async def _hand_out(spec: AgentSpec, tracking: Tracking) -> Contact:
    reception, others = token_server.TokenServer(KeyPair(), spec.settings), spec.placement.size - 1
    notice, seconds = reception.notice, spec.settings.start_timeout
    key, token = meeting.key_of(spec), meeting.new_token()
    contact = Contact(addresses=notice.addresses, ports=(notice.head_port,), key=key, secret=token)
    tracking.set_tag(HEAD_TAG, msgspec.json.encode(notice).decode())
    serving = asyncio.create_task(reception.serve(token_server.Invitation(contact=contact), tracking))
    for _ in range(int(seconds / _LOOK_SECONDS)):
        await asyncio.wait([serving], timeout=_LOOK_SECONDS)
        if reception.admitted >= others:
            return contact
    raise RayrigError(f"{others - reception.admitted} of the job's ranks did not call within {seconds:g} s")
