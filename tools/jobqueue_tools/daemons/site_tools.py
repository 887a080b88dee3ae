"""HTCondor's own tools, aimed at one spool's schedd whatever the default one is."""

import os
import pwd
import shutil
import subprocess
from collections.abc import Mapping

from jobqueue.as_owner import owner_named, process_identity
from jobqueue.errors import RefusedError
from jobqueue.spool import host
from jobqueue.spool.layout import Spool
from jobqueue.text import to_text

PATIENCE_SECONDS = 600


class ToolError(Exception):
    pass


class SiteTools:
    def __init__(self, spool: Spool) -> None:
        self._folder = (
            ":".join(filter(None, map(spool.settings.text, ("BIN", "SBIN")))) if spool.settings.text("BIN") else None
        )
        self._log = spool.log
        if not shutil.which("condor_submit", path=self._folder):
            raise RefusedError(f"condor_submit is not in {self._folder or 'the PATH'}", code="missing-tool")
        self._environment = {"PATH": os.defpath, "_CONDOR_SCHEDD_ADDRESS_FILE": os.path.abspath(spool.address_file)}
        self.configuration = host.configuration_file_of(spool) or os.environ.get("CONDOR_CONFIG")
        if self.configuration:
            self._environment["CONDOR_CONFIG"] = self.configuration

    def run(self, words: list[str]) -> str:
        """Run a tool as a queue superuser. Root acts as the schedd's own account, which is one on every host."""
        account = self._log.owner() if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name
        return self.run_as(account, words, b"")

    def run_as(
        self,
        owner: str | None,
        words: list[str],
        given: bytes,
        variables: Mapping[str, str] = {},
        seconds: int = PATIENCE_SECONDS,
    ) -> str:
        try:
            identity = process_identity(account := owner_named(owner))
        except PermissionError as error:
            raise ToolError(error.strerror) from None
        try:
            done = subprocess.run(
                [shutil.which(words[0], path=self._folder) or words[0], *words[1:]],
                input=given,
                capture_output=True,
                timeout=seconds,
                cwd="/",
                env=self._environment | {"HOME": account.home, "USER": account.name, **variables},
                **identity,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ToolError(f"{words[0]} failed: {error}") from None
        if done.returncode:
            raise ToolError(f"{words[0]} failed: {to_text(done.stderr or done.stdout).strip()[-300:]}")
        return to_text(done.stdout)
