from contextlib import asynccontextmanager
from uuid import uuid4

from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage
from script import tokens


class Streamer(Worker):
    async def run_task(self, params):
        ids = {"task_id": params["id"], "context_id": params["context_id"]}
        await self.storage.update_task(params["id"], state="working")
        await self.publish_status(*ids.values(), "working")
        async for token in tokens(params["message"]["parts"][0]["text"]):
            said = {"role": "agent", "parts": [{"text": token}], "message_id": str(uuid4()), **ids}
            await self.publish_status(*ids.values(), "working", said)
        await self.storage.update_task(params["id"], state="completed")

    cancel_task = build_message_history = build_artifacts = None  # never called here


parts = {"storage": InMemoryStorage(), "broker": InMemoryBroker()}


@asynccontextmanager
async def lifespan(app):
    async with app.task_manager, Streamer(**parts).run():
        yield


app = FastA2A(**parts, lifespan=lifespan)
