"""`rayrig exec`: a command on the head of a cluster that is already up."""

import os

from rayrig._agent.agent import Agent, Ending
from rayrig._errors import RayrigError
from rayrig._host.environ import changed
from rayrig._model.ticket import Ready
from rayrig._rendezvous.dial import UnreachableError, dial
from rayrig._rendezvous.messages import Access, Trouble, Watch


class Guest:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def run(self) -> None:
        agent, ticket = self._agent, self._agent.ticket
        assert ticket.contact
        try:
            channel = await dial(ticket.contact, 30)
        except UnreachableError as error:
            raise RayrigError(f"cannot reach the cluster {ticket.name} ({error})") from None
        channel.send(Watch(working=True))
        agent.phase = "run"
        while isinstance(message := await channel.receive(), Access | Trouble):
            if isinstance(message, Access):
                agent.console.emit(Ready())
                environ = changed(os.environ, {**message.environ, **ticket.settings.env})
                agent.in_background(agent.run_command(ticket.command, environ))
            elif message.fatal:
                agent.fail(message.failure)
            else:
                agent.console.say(f"warning: {message.failure}")
        agent.fail(agent.failure(f"the cluster {ticket.name} has ended"))

    async def wind_down(self, ending: Ending) -> int:
        if ending.failure:
            self._agent.console.failed(ending.failure)
        return ending.status
