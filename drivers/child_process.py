"""Tie a worker process's lifetime to its parent's."""

import ctypes
import os
import signal
import sys
import threading

_PR_SET_PDEATHSIG = 1


def exit_with_parent() -> None:
    """Exit when the parent does, even if it is killed. Standard input must be a pipe from it."""

    def wait_for_closed_input() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait_for_closed_input, daemon=True).start()
    if sys.platform == "linux":  # This works even if native code hangs while holding the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
