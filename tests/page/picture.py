"""Draws docs/guides/page.png: `python -m tests.page.picture`. It needs Pillow.

The page looks its best with the fonts Inter and JetBrains Mono.
"""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.async_api import async_playwright

from tests.page import support_team
from tests.page.conftest import QUIET, find_chromium
from tests.server.conftest import TOKEN, listening
from treadle_tools.server import create_app

PICTURE = Path(__file__).parents[2] / "docs" / "guides" / "page.png"


async def draw(folder):
    async with support_team.make_engine(Path(folder) / "runs.db") as engine:
        await support_team.open_ticket(engine)
        app = create_app(engine, token={"finance": TOKEN})
        async with listening(app) as url, async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)
            size = {"width": 1180, "height": 1042}
            page = await browser.new_page(viewport=size, device_scale_factor=1.5)
            await page.goto(f"{url}/#token={TOKEN}")
            await page.locator(".card a").click()
            await page.locator(".lane", has_text="billing").click()
            await page.get_by_text("billing · ").wait_for()
            await page.mouse.move(0, 0)
            await page.screenshot(path=PICTURE)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(draw(folder))
    Image.open(PICTURE).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, 3).save(
        PICTURE, optimize=True
    )
