import sys

from a2a.types import Message
from agentstack_sdk.server import Server
from script import tokens

server = Server()


@server.agent()
async def stream(message: Message):
    async for token in tokens(message.parts[0].root.text):
        yield token


quiet = {"access_log": False, "configure_logger": False, "log_level": "warning"}
server.run(port=int(sys.argv[-1]), self_registration=False, **quiet)
