"""Settings of the whole interpreter, for a process that does nothing but serve.

They are the application's to choose, so `treadle serve` sets them and `create_app` does not.
"""

import gc
import sys

_SWITCH_SECONDS = 0.0005


def tune_interpreter() -> None:
    """Keep the event loop's waits short. Call it once, when the app has been built."""
    # A small task lets go of the GIL for each query and each use of a socket, some hundreds of
    # times. Beside a thread that reads a long log, it would wait Python's usual 5 ms each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    # A full collection stops every thread, and most of what it would walk is imported code.
    # Making them rarer is no remedy: a state has cycles, so only they free a long log.
    gc.collect()
    gc.freeze()
