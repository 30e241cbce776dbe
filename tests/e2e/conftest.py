import pytest

from dev.full.cluster import FullCluster
from tests.support.clusters import delete_profiles
from tests.support.e2e import VALUES


@pytest.fixture(scope="session")
def full_cluster():
    """The sandbox takes it away."""
    cluster = FullCluster()
    cluster.up()
    return cluster


@pytest.fixture
def cluster(full_cluster):
    full_cluster.install_chart(VALUES)
    yield full_cluster
    delete_profiles(full_cluster)


@pytest.fixture
def report_figure(capsys):
    def report(text):
        with capsys.disabled():
            print(f"\n  {text}")

    return report
