"""The entry points of the programs that the package carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from pawl import _native

# In an editable install, this file is in the checkout, and what was built is not.
FOLDER = Path(_native.__file__).parent / "bin"


def _execute(name: str) -> NoReturn:
    # "python" in cluster.worker_command is then this one, even if its environment is not active.
    folder, search = os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)
    if folder not in search.split(os.pathsep):
        os.environ["PATH"] = folder + os.pathsep + search
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(FOLDER / name, [name, *sys.argv[1:]])


def pawl() -> NoReturn:
    _execute("pawl")


def ps_server() -> NoReturn:
    _execute("ps_server")


def worker() -> NoReturn:
    _execute("worker")
