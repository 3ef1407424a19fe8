"""Settings of the whole interpreter, for a process that does nothing but serve.

They are the application's to choose, so `treadle serve` sets them and `create_app` does not.
"""

import gc
import sys

_SWITCH_SECONDS = 0.0005
_COLLECTOR_THRESHOLDS = 5_000, 1, 100


def tune_interpreter() -> None:
    """Keep the event loop's waits short. Call it once, when the app has been built."""
    # A small task lets go of the GIL for each query and each use of a socket, some hundreds of
    # times. Beside a thread that reads a long log, it would wait Python's usual 5 ms each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    # A collection stops every thread, and finds little: it walks imported code and the turns under
    # way, which go by themselves. So young ones are kept short, and full ones rare.
    gc.set_threshold(*_COLLECTOR_THRESHOLDS)
    gc.collect()
    gc.freeze()
