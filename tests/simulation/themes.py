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
_FIRST_FOLLOWED = 5000  # the tests of everything else keep to the seeds below


def theme_of(seed):
    return THEMES[seed % len(THEMES)]


def seeds_of(theme):
    return count(THEMES.index(theme), len(THEMES))


def is_followed(seed):
    """Every other round of the themes. Followers make models stream, so some runs need none."""
    return seed >= _FIRST_FOLLOWED and seed // len(THEMES) % 2 == 1


def followed_seeds():
    return filter(is_followed, count(_FIRST_FOLLOWED))
