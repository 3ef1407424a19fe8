import gc
import os

import pytest

# With the vocabulary in the machine's cache, estimates would change once a thread had loaded it.
os.environ["TIKTOKEN_CACHE_DIR"] = ""

# With every provider's SDK imported, a full collection takes half a second, so they are made rarer.
gc.set_threshold(*gc.get_threshold()[:2], 100)


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
