"""The resident memory of this process, for the programs that tests start. Linux only."""

import re
from pathlib import Path


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def now():
    return _status("VmRSS")


def peak():
    return _status("VmHWM")
