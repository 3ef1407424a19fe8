"""The options of `serve` and `worker` that say who gets notices."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from treadle_tools.cli.errors import CommandError

if TYPE_CHECKING:
    from treadle import Webhook

SECRET = "TREADLE_WEBHOOK_SECRET"

WebhookOption = Annotated[
    list[str] | None,
    Parameter(metavar="URL", help=f"Post notices here, signed with {SECRET}. May be repeated."),
]
PageOption = Annotated[
    str | None,
    Parameter(metavar="URL", help="Where people reach the server's page, for links in notices."),
]


def webhooks_of(urls: list[str] | None, page: str | None) -> list[Webhook]:
    if not urls:
        if page:
            raise CommandError("--page-url is for the links in notices, so it needs --webhook.")
        return []
    if not (secret := os.environ.get(SECRET)):
        raise CommandError(
            f"--webhook needs a secret to sign with. Run: export {SECRET}="
            "whsec_$(openssl rand -base64 32)"
        )
    from treadle import Webhook

    return [Webhook(url, secret, page=page) for url in urls]
