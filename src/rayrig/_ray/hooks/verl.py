"""verl sends weights through a socket in /tmp that is named after Ray's job id, which every cluster's first job has."""

import functools
from typing import Any

from rayrig._ray.hooks import this_node


def keep_sockets_private(transfer: Any) -> None:
    """Both ends are on one node, so they meet in its private folder instead."""

    def relocated(stock: Any) -> Any:
        @functools.wraps(stock)
        def init(end: Any, *arguments: Any, **options: Any) -> None:
            stock(end, *arguments, **options)
            if node := this_node.read():
                end.zmq_handle = end.zmq_handle.replace("ipc:///tmp/rl-colocate-", f"ipc://{node.folder}/", 1)

        return init

    for end in (transfer.BucketedWeightSender, transfer.BucketedWeightReceiver):
        end.__init__ = relocated(end.__init__)
