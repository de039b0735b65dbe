"""The manual's fenced blocks, and a terminal to paste them into.

A block's name is PAGE#HEADING:LANGUAGE. The second of its language under a heading ends in 2, and
one under the page's title has no #HEADING. Write each name out in full, since test_docs.py looks
for them in the tests' source.
"""

import collections
import json
import os
import re
import shlex
import shutil
import sys
import textwrap
import tomllib
import types
from pathlib import Path

from .cues import complete_lines
from .jobs import toml
from .processes import Process

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block may hold several whole runs.
BLOCK_PATIENCE_S = 300
INHERITED = ("OPENBLAS_", "ARROW_", "TSAN_OPTIONS")

_HEADING_OR_FENCE = re.compile(r"^##+ ([^\n]*)|^ *```([^\n]*)\n(.*?)^ *```$", re.M | re.S)


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def blocks_of(page):
    """Those that name a language, by name."""
    blocks, counts, place = {}, collections.Counter(), page.name
    for heading, language, text in _HEADING_OR_FENCE.findall(page.read_text()):
        if heading:
            place = f"{page.name}#{anchor(heading)}"
        elif language:
            name = f"{place}:{language}"
            counts[name] += 1
            blocks[name + (str(counts[name]) if counts[name] > 1 else "")] = textwrap.dedent(text)
    return blocks


BLOCKS = {name: text for page in PAGES for name, text in blocks_of(page).items()}


def replaced(text, old, new):
    assert old in text, f"{old!r} is no longer in\n{text}"
    return text.replace(old, new)


def settings_of(name):
    """A toml block, as overrides."""
    sections = tomllib.loads(BLOCKS[name]).items()
    return [f"{section}.{key}={toml(keys[key])}" for section, keys in sections for key in keys]


def events(run_dir, kind):
    rows = map(json.loads, complete_lines(run_dir / "events.jsonl"))
    return [types.SimpleNamespace(**row) for row in rows if row["event"] == kind]


class Terminal:
    """A user's shell, with an empty home folder. It starts in a stand-in for the checkout, which
    has the examples, the tools and build/bin.

    `programs` is a build's or a virtual environment's bin folder. If it has no `python`, the
    tests' own is taken. `pip` does nothing, since Pawl is installed already.
    """

    def __init__(self, programs, folder):
        self.programs = programs
        self.home, self.checkout = folder / "home", folder / "checkout"
        self._own = folder / "terminal"
        for made in self.home, self.checkout / "build", self._own:
            made.mkdir(parents=True)
        left_by_runs = shutil.ignore_patterns("runs", "data", "build", "__pycache__")
        shutil.copytree(ROOT / "examples", self.checkout / "examples", ignore=left_by_runs)
        (self.checkout / "build/bin").symlink_to(programs)
        (self.checkout / "tools").symlink_to(ROOT / "tools")

        path = [self._own, programs, Path(sys.executable).parent, os.defpath]
        self.environment = {
            **{name: value for name, value in os.environ.items() if name.startswith(INHERITED)},
            "PATH": os.pathsep.join(map(str, path)),
            "HOME": str(self.home),
            "HF_HUB_OFFLINE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        if not (programs / "python").exists():
            self.environment["PYTHONPATH"] = str(programs.parent / "python")
        self.via = []  # A command in front of the shell, as to enter a namespace.
        self._count = 0
        self.define("pip", "true")

    def define(self, program, script):
        (self._own / program).write_text(f"#!/bin/bash\n{script}\n")
        (self._own / program).chmod(0o755)

    def override(self, *overrides):
        """For each `pawl run` from now on."""
        pawl, more = shlex.quote(str(self.programs / "pawl")), shlex.join(overrides)
        self.define("pawl", f'[[ $1 == run ]] && set -- "$@" {more}\nexec {pawl} "$@"')

    def start(self, script, folder=None):
        """The first command that fails ends it."""
        self._count += 1
        command = [*self.via, "bash", "-euo", "pipefail", "-c", script]
        log = self._own / f"{self._count}.log"
        return Process(command, log, env=self.environment, cwd=folder or self.checkout)

    def paste(self, script, folder=None):
        """Returns the output."""
        shell = self.start(script, folder)
        try:
            assert shell.wait(BLOCK_PATIENCE_S) == 0, script
        finally:
            print(shell.output[-6000:])  # pytest shows this if the test fails.
        return shell.output
