"""Python runs this in each process that a test starts. As in a command, it spares a quarter of the imports' time."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
