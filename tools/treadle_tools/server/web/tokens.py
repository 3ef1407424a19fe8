"""Bearer tokens, which sign callers in unless the application has a way of its own."""

from __future__ import annotations

import hmac
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
from starlette.requests import Request

from treadle import DefinitionError
from treadle_tools.server.principal import PERMISSIONS, Principal

_TOKEN = re.compile(r"[!-~]+")
TokenSpec = str | Mapping[str, str] | Sequence[str] | None


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt `tenant` or `can` would give its holder everything, so it is refused."""

    name: str
    token: str
    roles: tuple[str, ...] = ()
    tenant: str | None = None
    can: tuple[str, ...] = PERMISSIONS


class _File(msgspec.Struct, forbid_unknown_fields=True):
    tokens: list[_Entry]


class Tokens:
    """The tokens that are accepted, each with its holder. `holder` is an `authenticate`."""

    def __init__(self, pairs: Iterable[tuple[Principal, str]]) -> None:
        self._holders: dict[bytes, Principal] = {}
        for holder, secret in pairs:
            if not (isinstance(secret, str) and _TOKEN.fullmatch(secret)):
                whose = f"The token of {holder.name!r}" if holder.name else "A token"
                raise DefinitionError(f"{whose} must be ASCII text, not empty and with no spaces.")
            if self._holders.setdefault(secret.encode(), holder) != holder:
                raise DefinitionError("Two names have the same token. Give each its own.")

    @classmethod
    def given(cls, spec: TokenSpec) -> Tokens:
        """Their holders have no role and no tenant, and every permission."""
        if not (pairs := _pairs(spec)):
            raise DefinitionError(
                "The server needs a bearer token. Pass token='...', or set TREADLE_TOKEN."
            )
        return cls((Principal(name or None), secret) for name, secret in pairs)

    @classmethod
    def from_file(cls, path: Path) -> Tokens:
        """From TOML, with one `[[tokens]]` table for each."""
        try:
            entries = msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), _File).tokens
            if not entries:
                raise DefinitionError("It has no token.")
            return cls(
                (Principal(e.name, roles=e.roles, tenant=e.tenant, can=e.can), e.token)
                for e in entries
            )
        except OSError as error:
            raise DefinitionError(f"Cannot read the tokens in {path}: {error.strerror}.") from None
        except UnicodeError:
            raise DefinitionError(f"The tokens in {path} are not saved as UTF-8.") from None
        except (ValueError, DefinitionError) as error:
            raise DefinitionError(
                f"The tokens in {path} are wrong: {str(error).rstrip('.')}. Each is a [[tokens]] "
                "table with name and token, and perhaps roles, tenant and can."
            ) from None

    async def holder(self, request: Request) -> Principal | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            for secret, holder in self._holders.items():
                if hmac.compare_digest(secret, given.strip().encode()):
                    return holder
        return None


def _pairs(given: TokenSpec) -> Sequence[tuple[str | None, str]]:
    if isinstance(given, str):
        return [(None, given)]
    if isinstance(given, Mapping):
        return list(given.items())
    if given is None:
        given = [entry for entry in os.environ.get("TREADLE_TOKEN", "").split(",") if entry]
    parts = (entry.strip().rpartition(":") for entry in given)
    return [(name, secret) for name, _, secret in parts]
