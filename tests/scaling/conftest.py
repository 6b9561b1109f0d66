import pytest

from tests.environments.conftest import python  # noqa: F401


@pytest.fixture(scope="session")
def cluster():
    """A Dask client whose two workers are processes on this machine."""
    pytest.importorskip("distributed")
    from benchmarks.suites.cluster import local_cluster

    with local_cluster(2) as client:
        yield client
