"""Fixtures for pytest: `machine` lends each test its own, and `rewound` rewinds one that a file's tests share.

PLAYPEN_RUN_FLAGS holds more flags for `playpen run`, such as `--local` or `--pool small`.
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

# What runs beside the machine: it says where it is, and stays until its input ends.
ANCHOR = (
    "import json, os, sys; print(json.dumps([os.getpid(), dict(os.environ)]), flush=True); sys.stdin.read()"
)


@dataclass
class Machine:
    """Runs programs in the network namespace that holds the machine's cable."""

    anchor: int
    env: dict[str, str]
    """The variables of `playpen run`, such as PLAYPEN_INTERFACE and PLAYPEN_REDFISH_URL."""

    def command(self, *words: str) -> list[str]:
        enter = ["nsenter", f"--target={self.anchor}", "--net"]
        # Without root, `playpen run` makes a user namespace too.
        if not os.path.samefile(f"/proc/{self.anchor}/ns/user", "/proc/self/ns/user"):
            enter += ["--user", "--preserve-credentials"]
        return [*enter, "--", *words]

    def run(self, *words: str) -> str:
        """Runs a program to its end, and returns what it printed."""
        return subprocess.check_output(self.command(*words), env=self.env, text=True, timeout=600)

    def start(self, *words: str) -> subprocess.Popen[str]:
        """Starts a server, such as your provisioner. It is ended when the machine is given back."""
        return subprocess.Popen(self.command(*words), env=self.env, text=True)


@contextmanager
def borrow() -> Iterator[Machine]:
    flags = shlex.split(os.environ.get("PLAYPEN_RUN_FLAGS", ""))
    command = ["playpen", "run", *flags, "--", sys.executable, "-c", ANCHOR]
    # Leaving the block closes the anchor's input, and waits for the release. So does the death of pytest.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout
        report = run.stdout.readline()
        if not report:
            pytest.fail("playpen lent no machine; its reason is in the captured stderr")
        yield Machine(*json.loads(report))
    assert run.returncode == 0, "the machine was lost during the test"


@pytest.fixture
def machine() -> Iterator[Machine]:
    """A new machine, which is off."""
    with borrow() as lent:
        yield lent


@pytest.fixture(scope="module")
def shared_machine() -> Iterator[Machine]:
    """One machine for a whole file. The file's own fixture `prepared` does the slow part with it, once."""
    with borrow() as lent:
        yield lent


@pytest.fixture(scope="module")
def saved(prepared: Machine) -> Machine:
    prepared.run("playpen", "snapshot", "save", "prepared")
    return prepared


@pytest.fixture
def rewound(saved: Machine) -> Machine:
    """The machine as `prepared` left it, whatever the tests before this one did to it."""
    saved.run("playpen", "snapshot", "restore", "prepared")
    return saved
