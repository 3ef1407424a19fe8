"""One adapter for each provider API. Each imports its SDK when it is first used."""

from typing import TYPE_CHECKING

from treadle.exports import on_first_use
from treadle.models.estimates import fetch_vocabulary

if TYPE_CHECKING:
    from treadle.models.anthropic_messages import AnthropicMessages
    from treadle.models.gemini import Gemini
    from treadle.models.openai_chat import OpenAIChat
    from treadle.models.openai_responses import OpenAIResponses
else:
    on_first_use(
        __name__,
        {
            "anthropic_messages": ["AnthropicMessages"],
            "gemini": ["Gemini"],
            "openai_chat": ["OpenAIChat"],
            "openai_responses": ["OpenAIResponses"],
        },
    )

__all__ = ["AnthropicMessages", "Gemini", "OpenAIChat", "OpenAIResponses", "fetch_vocabulary"]
