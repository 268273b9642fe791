"""Use the state API, the Jobs API and the page, and try the page's API without the token."""

import json
import urllib.error
import urllib.request

import ray
from ray.job_submission import JobSubmissionClient
from ray.util.state import list_nodes

url = f"http://{ray.init().dashboard_url}"
seen = {"nodes": len(list_nodes()), "url": url}
jobs = JobSubmissionClient()
job = jobs.submit_job(entrypoint="python -c 'import ray; ray.init(num_cpus=1); print(ray.get(ray.put(42)))'")
while not jobs.get_job_status(job).is_terminal():
    pass
seen["job"] = [str(jobs.get_job_status(job)), jobs.get_job_logs(job).split()[-1]]
seen["page"] = urllib.request.urlopen(url).status
try:
    seen["without token"] = urllib.request.urlopen(f"{url}/api/jobs/").status
except urllib.error.HTTPError as error:
    seen["without token"] = error.code
print("RESULT", json.dumps(seen), flush=True)
