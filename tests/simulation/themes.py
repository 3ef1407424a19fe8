"""Each seed has a theme, which makes some rare things common. All of them happen in every theme."""

from itertools import count

THEMES = ("plain", "stops", "forks", "sessions", "saves", "cancels", "pauses", "workflows", "waits")


def theme_of(seed):
    return THEMES[seed % len(THEMES)]


def seeds_of(theme):
    return count(THEMES.index(theme), len(THEMES))
