"""Ctrl-C during work that Python cannot interrupt."""

import signal
import subprocess
import sys

import pytest

from edfa_jax.threads import INTERRUPTED, interruptible

ENDLESS = """
import hashlib, signal
from edfa_jax.threads import interruptible

def work():
    print(flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 10**9)

signal.signal(signal.SIGINT, signal.default_int_handler)
interruptible(work)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")
def test_ctrl_c_ends_the_process_in_the_middle_of_one_long_call():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", ENDLESS], **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == INTERRUPTED
        finally:
            process.kill()


def test_results_and_errors_reach_the_caller():
    assert interruptible(lambda: 3) == 3
    with pytest.raises(ZeroDivisionError):
        interruptible(lambda: 1 / 0)
