"""The sockets that verl's sender and receiver of weights would use, for the name that verl gives them."""

import importlib
import os
import sys
import types

import verl

# These packages would import vLLM and all of transformers, which the module itself does not need.
for package in ("workers.rollout", "workers.rollout.vllm_rollout"):
    sys.modules[f"verl.{package}"] = empty = types.ModuleType(f"verl.{package}")
    empty.__path__ = [os.path.join(verl.__path__[0], *package.split("."))]
transfer = importlib.import_module("verl.workers.rollout.vllm_rollout.bucketed_weight_transfer")
named = "ipc:///tmp/rl-colocate-zmq-01000000-replica-0-rank-0.sock"
print(transfer.BucketedWeightSender(named).zmq_handle, transfer.BucketedWeightReceiver(named, None).zmq_handle)
