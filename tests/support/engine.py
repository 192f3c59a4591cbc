import asyncio
import json

from anaume.settings import EngineSettings
from model_server.engine import Engine
from model_server.model import Model


def ask(bundle, requests, **options):
    """The answers of an engine in this process, as JSON would give them."""

    async def run():
        settings = EngineSettings(**options)
        engine = Engine(Model.load(bundle, settings), settings)
        async with engine.running():
            with engine.scheduler.admit(0) as lane:
                return await engine.fill(requests, lane)

    return [json.loads(answer) for answer in asyncio.run(run())]
