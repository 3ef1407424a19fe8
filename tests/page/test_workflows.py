from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.orchard import harvest
from tests.page.conftest import refresh
from treadle import Agent, Engine, ModelError, ProviderBlock, Reply, Retry
from treadle.testing import ScriptedModel

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_a_workflow_shows_its_steps_and_what_it_waits_for(visit, expect, store_path):
    with Engine(harvest, store_path) as engine:
        await engine.run("Elm", id="t")
        await engine.submit("Oak", start_at=datetime.now(UTC) + timedelta(hours=5))
        page = await visit("/executions?state=working", served=engine)
        await expect(page.locator(".rows .pill")).to_have_text(["Waiting"] * 2)
        await expect(page.locator(".rows .facts")).to_contain_text(["in 5 h", "signal 'paid'"])

        await page.get_by_role("link", name="Elm").click()
        waits = ["of ship waits for the signal paid", "(in 2 d)"]
        await expect(page.locator(".waits li")).to_contain_text(waits)
        await expect(page.locator(".speaker")).to_have_text(
            ["Input", "Step", "Result", "Step", "Result", "Step"]
        )
        await expect(page.get_by_role("region", name="State")).to_contain_text("picked 2")
        await expect(page.locator(".events")).to_contain_text("receive waits for the signal paid")
        await page.get_by_role("button", name="ship waits").click()
        hints = ["Waits for the signal paid", "Waits until"]
        await expect(page.locator(".message .hint")).to_contain_text(hints)

        await engine.signal("t", "paid", 5)
        await refresh(page)
        await expect(page.locator(".title .pill")).to_have_text("Completed")
        await expect(page.locator(".waits")).to_have_count(0)
        await expect(page.locator(".message").last).to_have_text("AnswerElm: 5")


@pytest.mark.slow
async def test_a_transient_halt_says_when_it_is_tried_again(visit, expect, store_path):
    def fail(request):
        raise ModelError("Overloaded.", "transient")

    with Engine(Agent("a", ScriptedModel(fail), retry=Retry(attempts=1)), store_path) as engine:
        await engine.run("Hi", id="t")
    page = await visit("/execution?id=t", served=store_path)
    await expect(page.locator(".halt")).to_contain_text("Tries again")


@pytest.mark.slow
async def test_citations_are_text_and_only_web_addresses_are_links(visit, expect, store_path):
    sources = [
        {"url": "https://bees.example/a?b=1", "title": "<b>Bees</b>", "quote": "<i>Hum</i>"},
        {"url": "javascript:alert(1)", "title": "A script"},
        {"url": "https://bank.example@other.example/"},
        {"title": "notes.pdf", "url": 5},
    ]
    blocks = [ProviderBlock("treadle:citation", each) for each in (*sources, sources[0])]
    with Engine(Agent("a", ScriptedModel([Reply("They hum.", blocks=blocks)])), store_path) as e:
        await e.run("Bees?", id="t")
    page = await visit("/execution?id=t", served=store_path)
    sources_shown = page.locator(".answer .citations")
    await expect(page.locator(".message .citations li")).to_have_count(4)
    await expect(sources_shown.locator("li")).to_have_text(
        [
            "<b>Bees</b> bees.example<i>Hum</i>",
            "A script javascript:alert(1)",
            sources[2]["url"],
            "notes.pdf",
        ]
    )
    await expect(sources_shown.locator("a")).to_have_attribute("href", sources[0]["url"])
    await expect(sources_shown.locator("a")).to_have_attribute("rel", "noopener noreferrer")
