"""An agent sorts the files of a folder into sub-folders, and asks before each change.

    npm install --global @modelcontextprotocol/server-filesystem
    TIDY_FOLDER=~/Downloads treadle run examples/tidy_folder.py "Tidy this folder."

It needs the `mcp` and `openai` extras; --model picks another model. The server cannot reach
outside the folder, and the agent is given no tool that deletes a file or writes into one.
"""

import os
from pathlib import Path

from treadle import Agent, Engine
from treadle_tools.mcp import MCPServer

folder = Path(os.environ.get("TIDY_FOLDER", ".")).expanduser().resolve()

files = MCPServer.stdio(
    os.environ.get("MCP_SERVER_FILESYSTEM", "mcp-server-filesystem"),
    folder,
    cwd=folder,
    tools=["list_directory", "create_directory", "move_file"],
    trusted=True,  # so listing, which the server marks as read-only, needs no approval
)

tidier = Agent(
    "tidier",
    model="openai:gpt-6-luna",
    instructions=(
        f"You tidy the folder {folder}. List it, create a few sub-folders by kind of file, and "
        "move each loose file into one, under the same name. Leave hidden files and existing "
        "folders alone. If a change is rejected, do not ask for it again. End by saying what moved."
    ),
    tools=[files],
)

engine = Engine([tidier])
