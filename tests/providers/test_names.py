"""The models that the manual, the examples and the messages name are current ones."""

import inspect
import re
from pathlib import Path
from typing import get_args

import anthropic.types
import openai.types.shared.chat_model
from google.genai import interactions

ROOT = Path(__file__).parents[2]
PLACES = ["README.md", "docs/**/*.md", "examples/**/*.py", "engine/**/*.py", "tools/**/*.py"]
NAME = re.compile(r"\b(?:gpt-\d|claude-[a-z]+-\d|claude-\d|gemini-\d)(?:[\w.-]*\w)?")
PATTERN = re.compile(r'\br"[^"\n]*"')  # a rule for a family of models advises nobody to use one


def literals(kind):
    return {kind} if isinstance(kind, str) else set().union(*map(literals, get_args(kind)))


def current_models():
    module = openai.types.shared.chat_model
    notices = inspect.getsource(module).partition('"""')[2]  # of shutdowns, below the list
    retiring = set(re.findall(r'"([\w.-]+)"', notices))
    assert "gpt-5" in retiring
    listed = literals(module.ChatModel) | literals(anthropic.types.Model)
    return (listed | literals(interactions.Model)) - retiring


def test_every_model_that_is_named_is_listed_by_its_sdk():
    named = {
        name: path.name
        for place in PLACES
        for path in ROOT.glob(place)
        for name in NAME.findall(PATTERN.sub("", path.read_text(encoding="utf-8")))
    }
    assert {name.split("-")[0] for name in named} == {"gpt", "claude", "gemini"}
    current = current_models()
    assert {name: place for name, place in named.items() if name not in current} == {}
