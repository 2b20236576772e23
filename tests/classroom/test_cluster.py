"""A Dask scheduler and two workers, on loopback."""

import pytest

from autograder.classroom.settings import Settings
from autograder.classroom.workers import Cluster, cluster_workers
from autograder.commands.cli import main
from autograder.core.errors import CommandError
from tests.classroom.classes import scores
from tests.classroom.generated import generate

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


def test_a_cluster_gives_the_same_grades(sandboxed, classroom):
    expected = generate(classroom, 8)
    with distributed.LocalCluster(n_workers=2, **LOOPBACK) as cluster:
        grade = ["class", "grade", str(classroom.root), "--scheduler", cluster.scheduler_address]
        assert main(grade) == 0
    assert scores(classroom) == expected


def test_measured_work_goes_over_tls_to_the_worker_with_a_card(tmp_path):
    pytest.importorskip("cryptography")
    security = distributed.Security.temporary()
    (cert := tmp_path / "cert.pem").write_text(security.tls_client_cert)
    (key := tmp_path / "key.pem").write_text(security.tls_client_key)
    measured = Settings(speed="measured")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tls://", security=security, **LOOPBACK
    ) as started:
        cluster = Cluster(started.scheduler_address, cert, cert, key)
        with (
            pytest.raises(CommandError, match="--resources GPU=1"),
            cluster_workers(measured, cluster),
        ):
            pass
        started.new_spec["options"] = started.new_spec["options"] | {"resources": {"GPU": 1}}
        started.scale(2)
        started.wait_for_workers(2)
        with cluster_workers(measured, cluster) as workers:
            cards = workers.executor.map(
                lambda _: distributed.get_worker().state.total_resources, range(6)
            )
            assert workers.count == 1 and list(cards) == [{"GPU": 1}] * 6
