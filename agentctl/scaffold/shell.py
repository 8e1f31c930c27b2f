"""Commands written so that they work when pasted into the user's shell."""

import shlex
import subprocess
import sys


def command(*words: object) -> str:
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(list(map(str, words)))
