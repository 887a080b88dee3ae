"""Running the command: in this process, which is quick, or as a process of its own."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from typer.testing import CliRunner

from jobqueue_tools.cli.main import build_app

JOBQUEUE = str(Path(sys.executable).with_name("jobqueue"))


def run(*arguments, code=0, stdin=None):
    words = list(map(str, arguments))
    result = CliRunner().invoke(build_app(words[0]), words, input=stdin, catch_exceptions=False)
    assert code is None or result.exit_code == code, (result.exit_code, result.stdout[-2000:], result.stderr)
    result.stdout_bytes = timeless(result.stdout_bytes)
    return result


def timeless(output):
    """Whole ads have the time of the question, so two answers would differ now and then."""
    return re.sub(rb'(ServerTime(?: = |": ?|"><i>))\d+', rb"\g<1>1800000000", output)


def document(*arguments, code=0, stdin=None):
    return json.loads(run(*arguments, "--json", code=code, stdin=stdin).stdout)


def refusal(*arguments):
    """The error of a command that must exit 3."""
    return document(*arguments, code=3)["error"]


def events(*arguments):
    return [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]


def ads(*arguments):
    """Without the time of the question."""
    listed = ({name: ad[name] for name in ad if name != "ServerTime"} for ad in document("q", *arguments))
    return {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in listed}


@contextmanager
def running(*arguments, **options):
    # Tests that run in the background ignore Ctrl-C, and would hand that down.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen([JOBQUEUE, *map(str, arguments)], **options)
    signal.signal(signal.SIGINT, earlier)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()
