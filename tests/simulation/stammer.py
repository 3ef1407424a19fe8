"""A model that pauses between words where there are followers, so that some come amid a reply."""

import asyncio

from tests.simulation.machines import DRIVE
from treadle import ModelError
from treadle.testing import ScriptedModel


class StammeringModel(ScriptedModel):
    async def generate(self, request):
        world = DRIVE.get().world
        if not ((rng := world.followers_rng) and request.stream):
            return await super().generate(request)
        say, words = request.on_text, []
        request.on_text = words.append
        try:
            reply = await super().generate(request)
        except ModelError:
            if rng.random() < 0.5:
                say("Never mind. ")  # the next attempt must take this back
            raise
        finally:
            request.on_text = say
        for word in words:
            say(word)
            await asyncio.sleep(rng.choice((0, 0.05, 0.3)) * rng.random())
        return reply
