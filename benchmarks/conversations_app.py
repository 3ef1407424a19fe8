"""The app that `benchmarks.conversations` serves."""

import os

from treadle import Agent, Engine
from treadle.models import OpenAIChat

model = OpenAIChat("gpt-5", base_url=os.environ["PROVIDER_URL"], api_key="unused")
engine = Engine(Agent("clerk", model))
