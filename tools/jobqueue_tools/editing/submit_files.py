"""The ads of a user's submit description, or of what ``condor_submit -dry-run`` has made of one."""

import json
import os
import pwd
import re
import subprocess
import sys
from pathlib import Path

from jobqueue import classad
from jobqueue.arguments import argument
from jobqueue.as_owner import acting_as, owner_named, process_identity, rights_for
from jobqueue.classad import adfile, values
from jobqueue.classad.adfile import UserAd
from jobqueue.errors import InvalidValueError, RefusedError
from jobqueue.spool import configuration, host
from jobqueue.spool.layout import Spool
from jobqueue.text import printable, to_text

# What condor_submit prints between the ads, when it writes them to standard output.
_CHATTER = re.compile(r"(?m)^(?:Dry-Run job\(s\)|\.+|\.*\d+ job\(s\) dry-run to cluster \d+\.)[ \t]*$")
_DRY_RUN = re.compile(r"\s*(?:Dry-Run job\(s\)\s*)?ClusterId=\d+\s*$(?s:.*?)^ProcId=0\s*$", re.MULTILINE)
# A schedd would set or check these, and jobqueue's own are no user's.
_NOT_A_USERS = re.compile(r"(?i)Owner|User|OsUser|AuthToken\w+|x509UserProxy(?!Expiration)\w+|JobQueue\w+")


def owner_for(given: str | None) -> str:
    owner = given or pwd.getpwuid(os.geteuid()).pw_name
    if os.geteuid() == 0 and not given:
        raise InvalidValueError(f"HTCondor runs no job of root's, so say whose these are, with {argument('owner')}")
    try:
        if owner_named(owner).uid == 0:
            raise InvalidValueError("HTCondor runs no job of root's")
    except PermissionError as error:
        raise InvalidValueError(str(error.strerror)) from None
    return owner


def text_of(file: Path, owner: str | None) -> str:
    def as_owner(path: str, flags: int) -> int:
        with acting_as(rights_for(owner)):
            return os.open(path, flags)

    return adfile.read_text(file, as_owner if owner else None)


def is_dry_run(text: str) -> bool:
    return _DRY_RUN.match(text) is not None


def ads_of_dry_run(text: str, file: Path, owner: str) -> list[UserAd]:
    """A cluster's first job is whole. Each other has only what differs from that."""
    ads, first = list[UserAd](), dict[str, tuple[str, object]]()
    for ad in adfile.ads_in(_CHATTER.sub("", text), file, json_expressions=False):
        own = {name.lower(): (name, value) for name, value in ad.items()}
        first = own if "cmd" in own and "clusterid" in own else first
        ads.append(_as_owners(dict((first | own).values()), owner))
    return ads


def expanded(text: str, file: Path, owner: str, spool: Spool, cluster: int) -> list[UserAd]:
    """As ``condor_submit`` would make them in this folder, for that cluster."""
    try:
        identity = process_identity(account := owner_named(owner))
    except PermissionError as error:
        raise RefusedError(str(error.strerror), code="permission-denied") from None
    as_at_login = {"HOME": account.home, "USER": owner, "LOGNAME": owner, "PATH": os.defpath}
    request = {
        "text": text,
        "name": printable(str(file)),
        "owner": owner,
        "identity": identity,
        "environment": as_at_login if identity else dict(os.environ),  # `getenv` must not hand root's to a job
        "configuration": _configuration_for(spool),
        "version": values.as_str(spool.last_advertised("CondorVersion")),
        "cluster": cluster,
    }
    command = [sys.executable, "-P", str(Path(classad.__file__).with_name("expand_submit_file.py"))]
    done = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, env={})
    if done.returncode:
        raise InvalidValueError(f"{file}: {' '.join(to_text(done.stderr).split())[-600:]}")
    if not (ads := adfile.ads_in(to_text(done.stdout), file, json_expressions=False)):
        raise InvalidValueError(f"{file} queues no job")
    _require_executables(ads, owner)
    return [_as_owners(ad, owner) for ad in ads]


def _configuration_for(spool: Spool) -> dict[str, str]:
    installed = (environment["CONDOR_CONFIG"] for environment in configuration.installed())
    if file := (spool.is_configured_here and host.configuration_file_of(spool)) or next(installed, None):
        return {"CONDOR_CONFIG": file}
    knobs = {"NETWORK_HOSTNAME": os.uname().nodename, "FILESYSTEM_DOMAIN": spool.settings.text("FILESYSTEM_DOMAIN")}
    return {"CONDOR_CONFIG": "ONLY_ENV"} | {f"_CONDOR_{name}": value for name, value in knobs.items() if value}


def _require_executables(ads: list[UserAd], owner: str) -> None:
    sent = (ad for ad in ads if values.encode(ad.get("TransferExecutable", True)) == b"true")
    paths = {values.as_str(values.encode(ad.get("Cmd"))) or "" for ad in sent}
    with acting_as(rights_for(owner)):
        for path in sorted(path for path in paths if path.startswith("/") and "$$(" not in path):
            if not os.path.isfile(path):
                raise InvalidValueError(f"{owner} finds no executable {printable(path)}")


def _as_owners(ad: UserAd, owner: str) -> UserAd:
    return {name: value for name, value in ad.items() if not _NOT_A_USERS.fullmatch(name)} | {"Owner": owner}
