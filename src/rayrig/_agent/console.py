"""How an agent talks to whoever started it. This one runs in the user's own terminal."""

from collections.abc import Callable

from rayrig import _say
from rayrig._model.failure import Failure
from rayrig._model.ticket import Event, Order, Ticket


class Console:
    command_input: int | None = None  # None: our own stdin

    def say(self, text: str) -> None:
        _say.say(text)

    def progress(self, text: str) -> None:
        _say.progress(text)

    def failed(self, failure: Failure) -> None:
        _say.say(f"error: {failure}")

    def emit(self, event: Event) -> None:
        """Only a program needs events."""

    def follow(self, ticket: Ticket, obey: Callable[[Order], None], abandoned: Callable[[], None]) -> None:
        """Call back, from any thread, on each order and when the starter is gone. A terminal sends signals."""
