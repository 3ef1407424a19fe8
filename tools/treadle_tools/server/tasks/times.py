"""The engine counts time in seconds since 1970, and the HTTP API in whole milliseconds."""


def ms(seconds: float) -> int:
    return int(seconds * 1000)


def optional_ms(seconds: float | None) -> int | None:
    return None if seconds is None else ms(seconds)
