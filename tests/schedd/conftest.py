import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.pool import Pool, prefix_of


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
