"""The stand-in, held against Azure's published examples and recorded answers."""

import json

import jsonschema
import pytest
import requests
from azureml.standin.service import handler_of

from rayrig._base.settings import resolve
from rayrig._launchers import plan_for
from rayrig._run.launch import Launch

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer"}
_FREE = ("tags", "inputs", "outputs", "environmentVariables")  # their keys are the user's


def shape_of(*examples):
    """A schema that allows only the keys and types that these have. Where all have null, they tell nothing."""
    known = [example for example in examples if example is not None]
    if not known or not isinstance(known[0], dict):
        return {"type": _TYPES[type(known[0])]} if known else {}
    keys = {key for example in known for key in example}
    inner = {key: {} if key in _FREE else shape_of(*(example.get(key) for example in known)) for key in keys}
    return {"type": "object", "properties": inner, "additionalProperties": False}


@pytest.fixture
def recorded(outside_data):
    return lambda name: json.loads((outside_data / "azureml" / f"{name}.json").read_text())


def test_its_replies_have_the_shape_of_azures(azure, recorded):
    plan_for(Launch.new(resolve({"on": "azureml", "compute": "cpu"}), command=("true",))).start(wait=False)
    environment, *jobs = (entry["ResponseBody"] for entry in recorded("recorded_ray_command_job_excerpt")["Entries"])
    submitted = next(step for step in recorded("sdk_calls_1.35.2") if step["step"] == "submit")["calls"][-1]["body"]
    examples = {
        f"{azure.id}/computes/cpu": [recorded("example_compute_get_AmlCompute")["responses"]["200"]["body"]],
        f"{azure.id}/datastores/store": [recorded("recorded_datastore_excerpt")["Entries"][0]["ResponseBody"]],
        azure.job.definition["environmentId"]: [environment],
        f"{azure.id}/jobs/{azure.job.name}": [*jobs, submitted],  # the recorded job had the Ray distribution
    }
    for path, bodies in examples.items():
        schema = shape_of(*bodies) | {"required": ["id", "name", "type", "properties"]}
        reply = requests.get(azure.url + path, timeout=10).json()
        jsonschema.validate(reply, schema)
        assert reply["type"] == bodies[0]["type"]
    cancelled = requests.post(f"{azure.url}{azure.id}/jobs/{azure.job.name}/cancel", timeout=10)
    expected = recorded("example_job_cancel")["responses"][str(cancelled.status_code)]
    assert all(name in cancelled.headers for name in expected["headers"])


def test_it_serves_the_management_calls_that_the_sdk_was_seen_to_make(recorded):
    steps = [step for step in recorded("sdk_calls_1.35.2") if step["step"] != "list_nodes"]
    calls = {
        (call["method"], call["path"]) for step in steps for call in step["calls"] if "/workspaces/" in call["path"]
    }
    assert len(calls) > 20
    assert not [call for call in calls if not handler_of(*call)]
