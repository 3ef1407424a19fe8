"""Schemathesis needs an older jsonschema-rs than Treadle does, so it runs as a program."""

import os
import shutil

import anyio
import pytest

from tests.server.conftest import TOKEN, listening
from tests.server.people import PERMISSIONS, app_of
from treadle_tools.server import TaskDefinition

PROGRAM = os.environ.get("SCHEMATHESIS") or shutil.which("schemathesis")
EXAMPLES = os.environ.get("SCHEMATHESIS_EXAMPLES", "3")
CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"


pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(
        not (PROGRAM or os.environ.get("TREADLE_REQUIRE_SERVICES")),
        reason="Install schemathesis in an environment of its own, and name it in SCHEMATHESIS.",
    ),
]


async def fuzz(url, token, folder, call_id):
    """The caller has the tasks `open` and `done`."""
    # Real ids get past the 404. The stream of an open task would never end.
    (folder / "schemathesis.toml").write_text(f"""
[[operations]]
include-path-regex = "/(calls/|limits)"
parameters = {{ "path.task_id" = "open", "path.call_id" = "{call_id}" }}
[[operations]]
include-path-regex = "/(stream|result|moment|timeline)$"
parameters = {{ "path.task_id" = "done" }}
""")
    command = [PROGRAM, "run", f"{url}/openapi.json", "--url", url, "--seed", "1"]
    command += ["--header", f"Authorization: Bearer {token}", "--checks", CHECKS]
    command += ["--phases", "fuzzing", "--max-examples", EXAMPLES, "--no-color"]
    ran = await anyio.run_process(command, cwd=folder, check=False)
    assert ran.returncode == 0, ran.stdout.decode()
    assert b" passed" in ran.stdout


@pytest.mark.slow
async def test_schemathesis_finds_no_5xx_and_no_undocumented_answer(site, tmp_path):
    (call,) = (await site.settled(TaskDefinition("refund", "open"))).waiting
    await site.settled(TaskDefinition("hello", "done"))
    await fuzz(site.url, TOKEN, tmp_path, call.call_id)


@pytest.mark.slow
@pytest.mark.parametrize("who", ["clerk", "rival", *(f"no-{each}" for each in PERMISSIONS)])
async def test_schemathesis_finds_nothing_of_the_other_tenant(who, bank, tmp_path):
    own, other = ("south", "north") if who == "rival" else ("north", "south")
    for tenant in (other, own):
        await bank.run(f"hello secret-{tenant}", id="done", session_id="s", tenant=tenant)
        task = await bank.run(f"pay secret-{tenant}", id="open", tenant=tenant)
    others = [row.address for row in bank.store.list(tenant=other)]
    heads, app, sent = bank.store.heads(others), app_of(bank), bytearray()

    async def overheard(scope, receive, send):
        async def copy(message):
            sent.extend(message.get("body", b""))
            await send(message)

        await app(scope, receive, copy)

    async with listening(overheard) as url:
        await fuzz(url, who, tmp_path, task.tool_calls_with_pending_approvals[0].id)
    assert (f"secret-{own}".encode() in sent) == (who != "no-read")
    assert f"secret-{other}".encode() not in sent
    assert bank.store.heads(others) == heads and len(bank.store.list(tenant=other).items) == 2
