"""A worker that posts each approval to a Slack channel, with a link to its card in the page.

    export CHAT_WEBHOOK_URL=...      # the channel's incoming webhook
    treadle serve examples/refunds.py --store runs.db
    python -m examples.chat_approvals runs.db

A model wrote the call's arguments, perhaps at a customer's bidding. As chat markup they could ping
the whole channel, or pose as the link to approve. So they go only into a block of plain text.
"""

import asyncio
import json
import os
import sys

from treadle import Agent, Engine, Notice, Webhook
from treadle_tools.worker import Worker

PAGE_URL = os.environ.get("PAGE_URL", "http://127.0.0.1:8000")
MOST_CHARACTERS = 2500  # a block takes 3,000


def message(notice: Notice) -> dict[str, object] | None:
    if notice.kind != "approval" or notice.call is None:
        return None
    arguments = json.dumps(notice.call.arguments, indent=1, ensure_ascii=False)
    asked = f"{notice.call.name} in {notice.execution_id}: {arguments}"
    if len(asked) > MOST_CHARACTERS:
        asked = f"{asked[:MOST_CHARACTERS]}\n(There is more on the card.)"
    link = notice.link(PAGE_URL).replace("&", "&amp;")
    return {
        "text": "A call waits for approval.",
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": asked, "emoji": False}},
            {"type": "section", "text": {"type": "mrkdwn", "text": f"<{link}|Approve or reject>"}},
        ],
    }


async def main(agent: Agent, store: str) -> None:
    # The chat checks no signature: its URL is the secret.
    chat = Webhook(os.environ["CHAT_WEBHOOK_URL"], None, payload=message)
    async with Engine(agent, store) as engine:
        await Worker(engine, notify=[chat]).run()


if __name__ == "__main__":
    from examples.refunds import support

    asyncio.run(main(support, sys.argv[1]))
