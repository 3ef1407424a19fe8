"""Drives an execution: plans, commits, runs the jobs, and tells hooks and streams.

These names are imported on first use, because a process that only submits, reads and decides
needs no planner and no jobs.
"""

from typing import TYPE_CHECKING

from treadle.exports import on_first_use

if TYPE_CHECKING:
    from treadle.runtime.drive.readiness import all_obstacles
    from treadle.runtime.drive.request import DriveRequest
    from treadle.runtime.drive.resources import Resources
else:
    on_first_use(
        __name__,
        {"readiness": ["all_obstacles"], "request": ["DriveRequest"], "resources": ["Resources"]},
    )

__all__ = ["DriveRequest", "Resources", "all_obstacles"]
