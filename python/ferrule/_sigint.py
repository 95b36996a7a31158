"""Lets Ctrl-C end a running program, for which PJRT has no call.

The plugin sees SIGINT beneath Python's handler, because a Python handler cannot run while the main thread
is in generated code, and because notebooks and asyncio replace it or check that nobody has.
"""

import os
import signal
import threading
import time

from ferrule._library import library

# A program that ends within this time keeps its results, so that interrupting a training loop in Python
# does not lose the state that its last step was computing.
_GRACE_SECONDS = 0.5


def watch() -> None:
    """Starts the watching thread, here and in the child of any fork."""
    _start_thread()
    os.register_at_fork(after_in_child=_start_thread)


def _start_thread() -> None:
    threading.Thread(target=_interrupt_on_sigint, name="ferrule-sigint", daemon=True).start()


def _interrupt_on_sigint() -> None:
    while True:
        sigint = library().ferrule_wait_for_sigint()
        # A user's own handler may mean for the work to go on.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            time.sleep(_GRACE_SECONDS)
            library().ferrule_interrupt_runs_before(sigint)
