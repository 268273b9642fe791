"""The job holds the whole cluster: a batch job, or one that we reach through Ray Client."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from msgspec.structs import replace

from rayrig._errors import RayrigError
from rayrig._host import records
from rayrig._launchers import clusters
from rayrig._launchers.azureml import logs, recorded
from rayrig._launchers.azureml.brief import ENV_TAG, GAVE_UP_TAG, notice_in
from rayrig._launchers.azureml.keys import seal
from rayrig._launchers.azureml.run import Run
from rayrig._launchers.azureml.submission import Submission
from rayrig._launchers.job import Started
from rayrig._launchers.tunnel import Tunnel
from rayrig._model.failure import CLUSTER_FAILED
from rayrig._model.record import ClusterRecord
from rayrig._rendezvous.dial import UnreachableError
from rayrig._say import say

_OUT_OF_REACH_SECONDS = 60


class HeadInJob:
    def __init__(self, submission: Submission) -> None:
        self._submission = submission
        self._output = logs.Output()
        self._env_sent_to = ""
        self._record = ClusterRecord(
            name=submission.name,
            state="queued",
            provider="azureml",
            created_at=time.time(),
            nodes=submission.nodes,
            route=submission.route,
        )

    def describe(self) -> str:
        return self._submission.describe()

    def run(self) -> int:
        may_be_in_reach = True
        with self._submitted() as run:
            for _ in self._follow(to_the_end=True):
                self._show_output(run)
                if may_be_in_reach and not self._record.contact:
                    try:
                        self._meet(run)  # so that `rayrig status` and `dashboard` work, inside its network
                    except UnreachableError:
                        may_be_in_reach = False
        status = run.exit_status()
        records.mark_ended(self._record, exit_status=status)
        records.discard_if_bare(self._record.name)
        if run.state == "Canceled" or status == CLUSTER_FAILED or (status and status != run.reported_status):
            raise run.failure(without_rank_0=True)
        return status

    def start(self, *, wait: bool = True) -> Started:
        submission = self._submission
        with self._submitted() as run:
            if wait:
                self._await_head(run)
            else:
                self._leave_it_running(run)
            if submission.job.owned:
                self._forward_dashboard()
        return Started(record=self._record, release=self._release)

    @contextlib.contextmanager
    def _submitted(self) -> Iterator[Run]:
        clusters.claim_name(self._record.name, None)
        try:
            with self._submission.sent() as run:
                records.save(self._record)
                yield run
        except BaseException:
            if self._submission.run.job:
                self._forget()
            raise

    def _follow(self, *, to_the_end: bool = False) -> Iterator[Run]:
        submission = self._submission
        for run in submission.follow(to_the_end=to_the_end):
            notice = notice_in(run.tags)
            if submission.settings.env and notice and notice.public_key != self._env_sent_to and not run.is_over:
                run.set_tag(ENV_TAG, seal(submission.keys.shared_with(notice.public_key, "env"), submission.env_key))
                self._env_sent_to = notice.public_key
            # Ranks that the head never met do not hear of its end, and are paid for while they wait.
            if run.tags.get(GAVE_UP_TAG) and not run.is_ending:
                run.cancel()
            yield run

    def _await_head(self, run: Run) -> None:
        out_of_reach_at = float("inf")
        for _ in self._follow():
            try:
                if self._meet(run):
                    return self._show_output(run)
                out_of_reach_at = float("inf")
            except UnreachableError as error:
                patience = min(_OUT_OF_REACH_SECONDS, self._submission.settings.start_timeout)
                out_of_reach_at = min(out_of_reach_at, time.monotonic() + patience)
                if time.monotonic() > out_of_reach_at:
                    remedy = "This machine and the compute cluster must be in one virtual network."
                    raise RayrigError(f"cannot reach the job's head ({error})", remedy) from None
        raise run.failure()

    def _leave_it_running(self, run: Run) -> None:
        """With what a later `ls` or `logs` needs to catch up."""
        if self._submission.settings.env:
            say("waiting for the job to start, since the values of --env cannot be left in it")
            if not any(self._env_sent_to for _ in self._follow()):
                raise run.failure()
        later = {recorded.LOGS_READ: "{}"}
        if not self._submission.is_batch:
            later[recorded.PRIVATE_KEY] = self._submission.keys.private
        self._record = replace(
            self._record, route=replace(self._record.route, details=self._record.route.details | later)
        )
        records.save(self._record)

    def _meet(self, run: Run) -> bool:
        record = None if run.is_over else recorded.met(self._record, run, self._submission.keys)
        if record:
            records.save(record)
            self._record = record
        return bool(record)

    def _show_output(self, run: Run) -> None:
        for stream, line in self._output.new_lines(run.log_files, to_the_end=run.is_over):
            ours = sys.stdout if stream == 1 and self._submission.is_batch else sys.stderr
            # A notebook's streams take only text.
            ours.buffer.write(line) if hasattr(ours, "buffer") else ours.write(line.decode(errors="replace"))
            ours.flush()

    def _forward_dashboard(self) -> None:
        tunnel = Tunnel(self._record, None, only_print=False)
        threading.Thread(target=tunnel.serve, name="rayrig dashboard", daemon=True).start()
        say(f"the dashboard is at {tunnel.url}; `rayrig dashboard {self._record.name} --token` prints its token")

    def _release(self) -> None:
        self._submission.release()
        self._forget()

    def _forget(self) -> None:
        """Unless the job could not be cancelled: then `rayrig ls` must go on showing it."""
        if self._submission.run.is_ending:
            records.mark_ended(self._record)
            records.discard_if_bare(self._record.name)
