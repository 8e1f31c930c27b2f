from script import tokens

from agentctl import Server

server = Server()


@server.agent()
async def stream(text: str):
    async for token in tokens(text):
        yield token
