"""What a forked worker does first."""

import multiprocessing
import os
import signal
import sys
import threading


def become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # The parent's thread pool did not survive the fork.
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    """An orphan would keep the board's lock, which it inherited."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
