"""Under --stall, keeping a worker's status line recognizable on its way to the driver."""

from typing import Any

_ERASE_THE_REST = "\x1b[K"  # of the line, which shows nothing


def mark_redraws(utils: Any) -> None:
    """Ray strips the `\\r` from the end of a line, which would then pass for new output."""
    stock = utils.Unbuffered.write

    def write(stream: Any, text: Any) -> Any:
        is_redrawn = isinstance(text, str) and text.endswith("\r")
        return stock(stream, f"{text[:-1]}{_ERASE_THE_REST}\r" if is_redrawn else text)

    utils.Unbuffered.write = write
