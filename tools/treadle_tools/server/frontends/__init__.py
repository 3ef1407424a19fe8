"""The protocols of chat front ends: AG-UI, and the Vercel AI SDK's stream.

A request becomes a `Post`, which `chats` takes to a task. `view` turns that task's log into
`updates`, and each protocol writes those in its own words. Nothing is kept between requests.
"""

from treadle_tools.server.frontends.ag_ui import routes as ag_ui_routes
from treadle_tools.server.frontends.ai_sdk import routes as ai_sdk_routes

OPERATIONS = [*ag_ui_routes.OPERATIONS, *ai_sdk_routes.OPERATIONS]
