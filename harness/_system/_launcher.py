"""`_launcher.py PARENT SIGNAL PROGRAM...` becomes PROGRAM, to be signalled when PARENT ends."""

import ctypes
import os
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(sys.argv[2]))
    if os.getppid() == int(sys.argv[1]):
        os.execv(sys.argv[3], sys.argv[3:])
