"""Whether a program becomes a full driver or a Ray Client. The lab has the real nodes; here, none starts."""

import contextlib
import os
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from rayrig import RayrigError
from rayrig._base.settings import resolve
from rayrig._launchers import Started, clients, plan_for
from rayrig._run.launch import Launch
from rayrig._run.record import Contact
from rayrig._session import access

DRIVER, CLIENT = "head.invalid:6379", "ray://head.invalid:20001"


@pytest.mark.parametrize(
    ("at_the_start", "on_connecting", "can_join", "expected"),
    [("0", "0", True, DRIVER), ("1", "0", True, CLIENT), ("0", "1", True, CLIENT), ("0", "0", False, CLIENT)],
)
def test_ray_client_is_used_only_if_asked_for_or_needed(
    azure, monkeypatch, capsys, at_the_start, on_connecting, can_join, expected
):
    def join():
        if not can_join:
            raise RayrigError("has another Python")
        return Started(record=None, environ={"RAY_ADDRESS": DRIVER})

    monkeypatch.setattr(clients, "driver_node", lambda *_: SimpleNamespace(start=join))
    monkeypatch.setenv("RAYRIG_CLIENT", at_the_start)
    queued = plan_for(Launch.new(resolve({"on": "azureml", "compute": "cpu"}, "up"))).start(wait=False).record
    contact = Contact(addresses=(), ports=(), key="", secret="")
    record = replace(queued, contact=contact, ray_address=DRIVER, client_port=20001)
    monkeypatch.setenv("RAYRIG_CLIENT", on_connecting)
    with contextlib.ExitStack() as undo:
        assert access.prepare(Started(record=record), None, resolve({}), undo) == os.environ["RAY_ADDRESS"] == expected
    assert ("where Ray Data does not work: has another Python" in capsys.readouterr().err) != can_join
