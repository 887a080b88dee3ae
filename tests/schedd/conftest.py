import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.pool import Pool, prefix_of
from tests.support.protected import Host, ProtectedSite
from tests.support.site import Site


@pytest.fixture
def new_pool():
    """Makes pools, in a place that their account can reach, and ends them afterwards."""
    root, pools = Path(tempfile.mkdtemp(prefix="pools-")), []
    root.chmod(0o755)

    def make(version):
        if not (prefix_of(version) / ".ready").exists():
            pytest.skip("HTCondor is not installed; `make test-schedd` installs it")
        pools.append(Pool(version, root / str(len(pools))))
        return pools[-1]

    yield make
    for pool in pools:
        pool.crash()
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture(params=[23, 25])
def pool(request, new_pool):
    return new_pool(request.param)


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def two(new_pool, held):
    def make(old=25, new=25, *knobs):
        site = Site(new_pool(old), held)
        a = site.access_point(new_pool(old), "127.0.0.2", *knobs)
        b = site.access_point(new_pool(new), "127.0.0.3", "SCHEDD_NAME = ap2@example.org", *knobs)
        b.takes_over_from(a)
        a.takes_over_from(b)
        a.start()
        return site, a, b

    return make


@pytest.fixture
def pair(new_pool, held):
    """Two access points, of which neither is started or protected yet."""

    def make(old=25, new=25, *knobs):
        site = ProtectedSite(new_pool(old), held)
        a = Host(site, new_pool(old), *knobs)
        b = Host(site, new_pool(new), "SCHEDD_NAME = ap2@example.org", *knobs)
        b.relocation = [f"--map-path={a.pool.home}={b.pool.home}"]
        a.relocation = [f"--map-path={b.pool.home}={a.pool.home}"]
        return site, a, b

    return make
