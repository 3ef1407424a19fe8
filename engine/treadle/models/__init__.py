"""One adapter for each provider API. Each imports its SDK when it is first used."""

from typing import TYPE_CHECKING

from treadle.exports import on_first_use
from treadle.models.content.estimates import fetch_vocabulary

if TYPE_CHECKING:
    from treadle.models.apis.anthropic_messages import AnthropicMessages
    from treadle.models.apis.gemini import Gemini
    from treadle.models.apis.openai_chat import OpenAIChat
    from treadle.models.apis.openai_responses import OpenAIResponses
else:
    on_first_use(
        __name__,
        {
            "apis.anthropic_messages": ["AnthropicMessages"],
            "apis.gemini": ["Gemini"],
            "apis.openai_chat": ["OpenAIChat"],
            "apis.openai_responses": ["OpenAIResponses"],
        },
    )

__all__ = ["AnthropicMessages", "Gemini", "OpenAIChat", "OpenAIResponses", "fetch_vocabulary"]
