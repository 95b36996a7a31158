"""Lets Ctrl-C end a running program, for which PJRT has no call.

The plugin sees SIGINT beneath Python's handler, because a Python handler cannot run while the main thread
is in generated code, and because notebooks and asyncio replace it or check that nobody has.
"""

import ctypes
import os
import signal
import threading
import time

from ferrule._library import library

# A program that ends within this time keeps its results, so that interrupting a training loop in Python
# does not lose the state that its last step was computing.
_GRACE_SECONDS = 0.05
# JAX looks for signals five times a second while it waits. A main thread that takes longer is in a program.
_PATIENCE_SECONDS = 0.5


def watch() -> None:
    """Starts the watching thread, here and in the child of any fork."""
    _start_thread()
    os.register_at_fork(after_in_child=_start_thread)


def _start_thread() -> None:
    threading.Thread(target=_interrupt_on_sigint, name="ferrule-sigint", daemon=True).start()


def _interrupt_on_sigint() -> None:
    # Never freed, as this function never returns: the main thread may post to it late.
    semaphore = (ctypes.c_int64 * 8)()
    ctypes.CDLL(None).sem_init(semaphore, 0, 0)
    while True:
        sigint = library().ferrule_wait_for_sigint()
        # A user's own handler may mean for the work to go on.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            _wait_for_main_thread(semaphore)
            time.sleep(_GRACE_SECONDS)
            library().ferrule_interrupt_runs_before(sigint)


def _wait_for_main_thread(semaphore: "ctypes.Array[ctypes.c_int64]") -> None:
    """Lets a wait end with KeyboardInterrupt, rather than with the error of the cancelled program.

    The main thread runs pending calls after signal handlers. This one is native, since a Python function
    could swallow the KeyboardInterrupt.
    """
    libc = ctypes.CDLL(None)
    while libc.sem_trywait(semaphore) == 0:
        pass
    ctypes.pythonapi.Py_AddPendingCall(libc.sem_post, semaphore)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while libc.sem_trywait(semaphore) != 0 and time.monotonic() < deadline:
        time.sleep(0.005)
