"""The part of Azure ML's management, history, MLflow and blob interfaces that a job's life touches."""

import base64
import json
import os
import re
import traceback
from typing import NamedTuple

from azureml.standin.jobs import OVER, Job

SIZES = {"Standard_DS3_v2": 0, "Standard_NC24ads_A100_v4": 1, "Standard_ND96isr_MI300X_v5": 8}  # with their GPUs
_WORKSPACE = r"/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft.MachineLearningServices/workspaces/[^/]+"
_ROUTES = []


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")


class Refusal(Exception):
    pass


def token_of(user, **claims):
    claims = {"oid": f"id-of-{user}", "upn": f"{user}@example.org", "tid": "tenant", **claims}
    parts = ({"alg": "none"}, {name: value for name, value in claims.items() if value})
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts) + "."


def route(methods, pattern):
    def register(function):
        _ROUTES.append((methods.split(), re.compile(pattern.replace("~", _WORKSPACE)), function))
        return function

    return register


def handler_of(method, path):
    matches = ((function, pattern.fullmatch(path)) for methods, pattern, function in _ROUTES if method in methods)
    return next(((function, match.groups()) for function, match in matches if match), None)


class Service:
    def __init__(self, host, folder, switches):
        self.url, self.folder, self.switches, self._host = f"https://{host}", folder, switches, host
        self.cloud = f"StandIn{os.urandom(4).hex()}"
        self.config = {"subscription_id": os.urandom(16).hex(), "resource_group": "group", "workspace_name": "lab"}
        scope = "/subscriptions/{subscription_id}/resourceGroups/{resource_group}".format(**self.config)
        self.id = f"{scope}/providers/Microsoft.MachineLearningServices/workspaces/lab"
        self.tracking_uri = f"azureml://{host}/mlflow/v1.0{self.id}?"
        self.jobs, self.computes, self.environments, self.codes, self.blobs = {}, {}, {}, {}, {}
        self.requests, self.bugs = [], []
        self.faults = []  # method, pattern of the path, and status; each is used up by one request
        self.on_submit = lambda job: None
        self.add_compute("cpu", "Standard_DS3_v2", 8)

    def add_compute(self, name, size, most):
        scale = {"maxNodeCount": most, "minNodeCount": 0, "nodeIdleTimeBeforeScaleDown": "PT2M"}
        self.computes[name] = {"vmSize": size.upper(), "vmPriority": "Dedicated", "scaleSettings": scale}

    def run_jobs_on(self, nodes):
        self.on_submit = lambda job: job.start(nodes)
        return nodes

    @property
    def job(self):
        (only,) = self.jobs.values()
        return only

    @property
    def active(self):
        return [job for job in self.jobs.values() if job.status not in OVER]

    def blobs_under(self, prefix):
        return {path.partition(prefix)[2] or path: data for path, data in list(self.blobs.items()) if prefix in path}

    def code_of(self, job):
        return self.blobs_under(self.codes[job.definition["codeId"]]["codeUri"].removeprefix(self.url) + "/")

    def environment_of(self, job):
        return self.environments[tuple(job.definition["environmentId"].split("/")[-3::2])]

    def all_that_colleagues_can_read(self):
        logs = [path.read_bytes() for job in self.jobs.values() for path in job.folder.glob("*logs/*")]
        return b"\n".join([*(request.body for request in self.requests), *logs])

    def answer(self, request):
        self.requests.append(request)
        for fault in list(self.faults):
            if fault[0] == request.method and re.search(fault[1], request.path):
                self.faults.remove(fault)
                return fault[2], _error("Fault", "injected"), {"Retry-After": "0"} if fault[2] == 429 else {}
        try:
            if request.path.startswith("/subscriptions") and "/workspaces/" in request.path:
                _need(request.path.startswith(self.id), 404, "the workspace was not found")
            function, groups = handler_of(request.method, request.path)
            reply = function(self, request, *groups)
        except Refusal as refusal:
            return refusal.args[0], _error("UserError", refusal.args[1]), {"x-ms-error-code": "BlobNotFound"}
        except Exception:
            self.bugs.append(f"{request.method} {request.path}\n{traceback.format_exc()}")
            return 400, _error("StandIn", self.bugs[-1]), {}
        return reply if isinstance(reply, tuple) else (201 if request.method == "PUT" else 200, reply, {})

    def _resource(self, path, kind, properties, **more):
        kind = f"Microsoft.MachineLearningServices/workspaces{kind}"
        return {"id": self.id + path, "name": path.split("/")[-1], "type": kind, "properties": properties, **more}

    def _job(self, name):
        _need(name in self.jobs, 404, f"the job {name} was not found")
        return self.jobs[name]

    @route("GET", "/metadata/endpoints")
    def clouds(self, request):
        login, suffixes = {"loginEndpoint": self.url}, {"storage": "core"}
        endpoints = {"portal": "https://portal.azure.invalid", "resourceManager": f"{self.url}/"}
        return [{"name": self.cloud, "authentication": login, "suffixes": suffixes, **endpoints}]

    @route("GET", "/discovery")
    def discovery(self, request):
        return {"api": self.url}

    @route("GET", "~")
    def workspace(self, request):
        return self._resource("", "", {"discoveryUrl": f"{self.url}/discovery"}, location="here") | {"name": "lab"}

    @route("GET", "/subscriptions/[^/]+/providers/[^/]+/locations/here/vmSizes")
    def sizes(self, request):
        return {"value": [{"name": name, "gpus": gpus, "vCPUs": 4} for name, gpus in SIZES.items()]}

    @route("GET", "~/computes")
    def all_computes(self, request):
        return {"value": [self.compute(request, name)[1] for name in self.computes]}

    @route("GET PUT", "~/computes/([^/]+)")
    def compute(self, request, name):
        if request.method == "PUT":
            self.computes[name] = request.json["properties"]["properties"]
        _need(name in self.computes, 404, f"the compute {name} was not found")
        about = {"computeType": "AmlCompute", "provisioningState": "Succeeded", "properties": self.computes[name]}
        return 200, self._resource(f"/computes/{name}", "/computes", about, location="here"), {}

    @route("GET", "~/datastores/([^/]+)")
    def datastore(self, request, name):
        about = {
            "datastoreType": "AzureBlob",
            "isDefault": True,
            "credentials": {"credentialsType": "AccountKey"},
            # The SDK puts this name where a host's name begins, which brings it back here.
            "accountName": f"{self._host}/store",
            "containerName": "data",
            "endpoint": "core",
            "protocol": "https",
        }
        return self._resource(f"/datastores/{name}", "/datastores", about)

    @route("POST", "~/datastores/[^/]+/listSecrets")
    def datastore_secret(self, request):
        return {"secretsType": "Sas", "sasToken": "sv=2024-01-01&sig=signature"}

    @route("GET", "~/codes/[^/]+/versions")
    def codes_with_hash(self, request):
        return {"value": []}

    @route("POST", "~/codes/([^/]+)/versions/1/startPendingUpload")
    def upload_place(self, request, name):
        place = f"{self.url}/store/{name}"
        credential = {"credentialType": "SAS", "sasUri": f"{place}?sv=2024-01-01&sig=signature"}
        return {"blobReferenceForConsumption": {"blobUri": place, "credential": credential}}

    @route("GET PUT", "~(/codes/[^/]+/versions/1)")
    def code(self, request, path):
        if request.method == "PUT":
            self.codes[self.id + path] = request.json["properties"]
        return self._resource(path, "/codes/versions", self.codes[self.id + path])

    @route("HEAD PUT", "/store(.*)")
    def blob(self, request, path):
        _need(request.method == "PUT", 404, "no such blob")
        if "comp" in request.query:
            return 200, b"", {}
        self.blobs[request.path] = request.body
        return b""

    @route("GET", "~/environments/([^/]+)/versions")
    def environment_versions(self, request, name):
        versions = sorted((version for known, version in self.environments if known == name), reverse=True)
        _need(versions, 404, f"the environment {name} was not found")
        return {"value": [self.environment(request, name, version) for version in versions]}

    @route("GET PUT", "~/environments/([^/]+)/versions/([^/]+)")
    def environment(self, request, name, version):
        if request.method == "PUT":
            self.environments[name, version] = request.json["properties"]
        _need((name, version) in self.environments, 404, f"the environment {name}:{version} was not found")
        path = f"/environments/{name}/versions/{version}"
        return self._resource(path, "/environments/versions", self.environments[name, version])

    @route("GET", "~/jobs")
    def all_jobs(self, request):
        tag = self.switches.list_filters_by_tag and request.query.get("tag")
        return {"value": [self.one_job(request, name) for name, job in self.jobs.items() if not tag or tag in job.tags]}

    @route("GET PUT", "~/jobs/([^/]+)")
    def one_job(self, request, name):
        if request.method == "PUT" and name not in self.jobs:
            self.jobs[name] = Job(name, request.json["properties"], self.switches, self.folder / name)
            self.on_submit(self.jobs[name])
        job = self._job(name)
        services = {
            "Tracking": {"jobServiceType": "Tracking", "endpoint": self.tracking_uri},
            "Studio": {"jobServiceType": "Studio", "endpoint": f"https://portal.azure.invalid/runs/{name}?wsid=lab"},
        }
        tags = job.tags if self.switches.tags_show_in_job else job.definition["tags"]
        about = job.definition | {"status": job.status, "services": services, "tags": tags}
        return self._resource(f"/jobs/{name}", "/jobs", about, systemData={"createdAt": "2026-01-01T00:00:00+00:00"})

    @route("POST", "~/jobs/([^/]+)/cancel")
    def cancel(self, request, name):
        _need(self._job(name).status not in OVER, 400, "the job is in a terminal state")
        self._job(name).cancel()
        return 202, b"", {"Location": f"{self.url}/op/{name}"}

    @route("GET", "/op/([^/]+)")
    def cancellation(self, request, name):
        return 200 if self._job(name).status in OVER else 202, b"", {}

    @route("GET", "/history/v1.0~/runs/([^/]+)/details")
    def details(self, request, name):
        job = self._job(name)
        files = {log: f"{self.url}/logs/{name}/{log}?sig=signature" for log in job.log_names}
        error = job.error and _error("UserError", job.error)
        return {"runId": name, "status": job.status, "tags": job.tags, "logFiles": files, "error": error}

    @route("PATCH", "/history/v1.0~/experiments/[^/]+/runs/([^/]+)")
    def change_run(self, request, name):
        for key, value in request.json["tags"].items():
            self._job(name).set_tag(key, value)
        return {"runId": name}

    @route("GET", "/logs/([^/]+)/(.+)")
    def log(self, request, name, log):
        data = (self._job(name).folder / log).read_bytes()
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        if not (wanted and self.switches.serves_ranges):
            return data
        part = data[int(wanted[1]) : int(wanted[2] or len(data)) + 1]
        span = f"{wanted[1]}-{int(wanted[1]) + len(part) - 1}" if part else "*"
        return 206 if part else 416, part, {"Content-Range": f"bytes {span}/{len(data)}"}

    @route("GET POST", r"/mlflow/v[12]\.0~/api/2.0/mlflow/runs/(?:get|set-tag)")
    def mlflow(self, request):
        job = self._job((request.query or request.json)["run_id"])
        _need(request.token in job.tokens, 403, "this token is not of this run")
        if request.method == "GET":
            return {"run": {"data": {"tags": [{"key": key, "value": value} for key, value in job.tags.items()]}}}
        _need(len(request.json["value"]) <= 1000, 400, "a tag's value has at most 1000 characters")
        _need(len({*job.tags, request.json["key"]}) <= 50, 400, "a run has at most 50 tags")
        job.set_tag(request.json["key"], request.json["value"])
        return {}


def _need(condition, status, message):
    if not condition:
        raise Refusal(status, message)


def _error(code, message):
    return {"error": {"code": code, "message": message}}
