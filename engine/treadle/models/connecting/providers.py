"""The providers that a model string can name: one row for each way of reaching a model."""

from __future__ import annotations

import re

import attrs


@attrs.frozen
class Provider:
    """Who serves the models `PREFIX:NAME`, through which API, and what that takes.

    `adapter` names a class of `treadle.models`, `client` a function of `clients`, and `prices` a
    list of genai-prices. `path` completes a URL that has none. A prefix with several rows uses
    the first whose `names` are found in NAME. A `cloud` leaves its URL and credentials to its SDK.
    """

    prefix: str
    prices: str
    url: str = ""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    path: str = ""
    needs_key: bool = True
    adapter: str = "OpenAIChat"
    client: str = "compatible"
    extra: str = "openai"
    names: str = ""
    cloud: bool = False


def _compatible(prefix: str, prices: str, url: str, path: str) -> Provider:
    """A provider that copies Chat Completions, and names its variables in the usual way."""
    stem = prefix.upper()
    return Provider(prefix, prices, url, (f"{stem}_BASE_URL",), (f"{stem}_API_KEY",), path)


def _cloud(prefix: str, prices: str, names: str, adapter: str, client: str) -> Provider:
    return Provider(
        prefix, prices, adapter=adapter, client=client, extra=prefix, names=names, cloud=True
    )


OPENAI = attrs.evolve(
    _compatible("openai", "openai", "https://api.openai.com/v1", ""), client="openai"
)
OPENAI_RESPONSES = attrs.evolve(OPENAI, prefix="openai-responses", adapter="OpenAIResponses")
ANTHROPIC = Provider(
    "anthropic",
    "anthropic",
    "https://api.anthropic.com",
    ("ANTHROPIC_BASE_URL",),
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    adapter="AnthropicMessages",
    client="anthropic",
    extra="anthropic",
)
GEMINI = Provider(
    "gemini",
    "google",
    "https://generativelanguage.googleapis.com",
    ("GOOGLE_GEMINI_BASE_URL",),
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    adapter="Gemini",
    client="gemini",
    extra="gemini",
)
GEMINI_ON_VERTEX = _cloud("vertex", "google", "", "Gemini", "gemini_on_vertex")

PROVIDERS = (
    OPENAI,
    OPENAI_RESPONSES,
    ANTHROPIC,
    GEMINI,
    Provider(
        "azure",
        "azure",
        url_variables=("AZURE_OPENAI_ENDPOINT",),
        key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        path="/openai/v1",
    ),
    # Bedrock has two endpoints. Mantle takes plain names, and the runtime takes those with a
    # region or a version, and ARNs.
    _cloud("bedrock", "aws", r"^anthropic\.(?!.*-v\d)", "AnthropicMessages", "claude_on_mantle"),
    _cloud("bedrock", "aws", r"anthropic\.|^arn:", "AnthropicMessages", "claude_on_bedrock"),
    _cloud("bedrock", "aws", r"^openai\.(?!.*:\d)", "OpenAIResponses", "openai_on_mantle"),
    _cloud("bedrock", "aws", r"^(global|us|eu|apac)\.|:\d", "OpenAIChat", "openai_on_bedrock"),
    _cloud("bedrock", "aws", "", "OpenAIChat", "openai_on_mantle"),
    _cloud("vertex", "google", "^claude", "AnthropicMessages", "claude_on_vertex"),
    GEMINI_ON_VERTEX,
    Provider(
        "ollama",
        "ollama",
        "http://localhost:11434",
        ("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        ("OLLAMA_API_KEY",),
        "/v1",
        needs_key=False,
    ),
    _compatible("openrouter", "openrouter", "https://openrouter.ai", "/api/v1"),
    _compatible("groq", "groq", "https://api.groq.com", "/openai/v1"),
    _compatible("mistral", "mistral", "https://api.mistral.ai", "/v1"),
    _compatible("deepseek", "deepseek", "https://api.deepseek.com", "/v1"),
    _compatible("xai", "x-ai", "https://api.x.ai", "/v1"),
)
PREFIXES = tuple(dict.fromkeys(provider.prefix for provider in PROVIDERS))


def find_provider(prefix: str, name: str) -> Provider:
    """The row for a model. `prefix` is one of `PREFIXES`."""
    return next(row for row in PROVIDERS if row.prefix == prefix and re.search(row.names, name))


def names_meant_by(key: str) -> list[str]:
    """The names that a key of prices or rates may mean: "mistral:7b" is one at Ollama, too."""
    prefix, _, name = key.partition(":")
    return [key, name] if name and prefix in (*PREFIXES, "local") else [key]
