"""Each seed has a theme, which makes some rare things common. All of them happen in every theme."""

from itertools import count

THEMES = (
    *("plain", "stops", "forks", "sessions", "saves", "cancels", "pauses", "workflows", "waits"),
    *("messages", "interrupts", "policies", "remembering", "tenants"),
)
TALKATIVE = {
    "messages": 1,
    "interrupts": 0.4,
    "sessions": 0.2,
}  # how much, where the rest have 0.05


def theme_of(seed):
    return THEMES[seed % len(THEMES)]


def seeds_of(theme):
    return count(THEMES.index(theme), len(THEMES))
