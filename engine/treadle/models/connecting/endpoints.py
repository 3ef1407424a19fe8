"""Where a provider's API is, and the key for it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

import attrs

from treadle.errors import DefinitionError
from treadle.models.connecting.providers import Provider

# The ids are those of genai-prices.
_PROVIDERS = {
    "openai.com": "openai",
    "anthropic.com": "anthropic",
    "azure.com": "azure",
    "cerebras.ai": "cerebras",
    "deepseek.com": "deepseek",
    "fireworks.ai": "fireworks",
    "googleapis.com": "google",
    "groq.com": "groq",
    "mistral.ai": "mistral",
    "moonshot.ai": "moonshotai",
    "openrouter.ai": "openrouter",
    "together.xyz": "together",
    "x.ai": "x-ai",
}


@attrs.frozen(repr=False)
class Endpoint:
    """A URL, and the key and headers that go there."""

    url: str
    key: str
    headers: Mapping[str, str]

    @property
    def host(self) -> str:
        """The part of the URL that is safe to show."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def redact(self, text: str) -> str:
        parts = urlsplit(self.url)
        tokens = [value.rpartition(" ")[2] for value in self.headers.values()]
        in_query = re.findall(r"(?i)(?:key|token|sig|code)=([^&]+)", parts.query)
        for secret in (self.key, parts.password or "", *tokens, *in_query):
            if len(secret) >= 8:
                text = text.replace(secret, "[redacted]")
        return re.sub(r"\bsk-[\w*.-]{8,}", "[redacted]", text)  # OpenAI quotes a part of a bad key


def from_environment(*variables: str) -> str:
    """The value of the first of these variables that has one."""
    return _first(os.environ.get(variable, "") for variable in variables)


def url_for(provider: Provider, base_url: str | None) -> str:
    url = _first([base_url or "", from_environment(*provider.url_variables), provider.url])
    if provider.prefix == "ollama" and "://" not in url:  # OLLAMA_HOST is HOST or HOST:PORT
        url = f"http://{url}" if re.search(r":\d+(/|$)", url) else f"http://{url}:11434"
    if provider.path and (bare := re.fullmatch(r"(\w+://[^/?]+)/?(\?.*)?", url)):
        return f"{bare[1]}{provider.path}{bare[2] or ''}"
    return url


def provider_at(url: str) -> str | None:
    """The provider that is known to serve this URL."""
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return None
    if host.startswith(("bedrock-runtime.", "bedrock-mantle.")):
        return "aws"
    return _PROVIDERS.get(".".join(host.split(".")[-2:]))


def find_endpoint(
    provider: Provider,
    base_url: str | None,
    api_key: str | None,
    headers: Mapping[str, str],
    model: str,
) -> Endpoint:
    """The endpoint from what was given and the environment. Raises `DefinitionError`."""
    url, url_variable = url_for(provider, base_url), provider.url_variables[0]
    if not url:
        raise DefinitionError(f"The model {model!r} needs its server's URL. Set {url_variable}.")
    if not _is_url(url):
        raise DefinitionError(
            f"{'base_url' if base_url else ' or '.join(provider.url_variables)} of the model "
            f"{model!r} is no http or https URL. Write it like {provider.url or 'https://HOST'}"
        )
    key = from_environment(*provider.key_variables) if api_key is None else api_key.strip()
    if not key and provider.needs_key and not provider.url:
        raise DefinitionError(f"The model {model!r} needs a key. Set {provider.key_variables[0]}.")
    if not key and provider.needs_key and url == provider.url + provider.path:
        raise DefinitionError(
            f"The model {model!r} needs a key. Set {provider.key_variables[0]}, or set "
            f"{url_variable} to a compatible server that needs none."
        )
    if not all(text.isascii() and text.isprintable() for text in (key, *headers.values())):
        raise DefinitionError(
            f"The key or a header of the model {model!r} holds a line break or a character that "
            "is not ASCII. Copy it again."
        )
    return Endpoint(url, key or "none", headers)  # the SDKs insist on a key


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and url.isprintable()


def _first(texts: Iterable[str]) -> str:
    return next(filter(None, map(str.strip, texts)), "")
