"""The Kubernetes manifests fit the published schemas, and their commands run a cluster."""

import sys
from pathlib import Path

import kubernetes_validate
import pytest

from pods import OBJECTS, find
from programs import output_of

HERE = Path(__file__).parent


@pytest.mark.parametrize("version", ["1.28", "1.37"])
def test_the_manifests_fit_the_schemas(version):
    for each in OBJECTS:
        kubernetes_validate.validate(each, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError, match="replica"):
        kubernetes_validate.validate(OBJECTS[-1] | {"replica": 3}, version, strict=True)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("Service", "shardwire-scheduler"),
        ("Service", "shardwire-server"),
        ("PodDisruptionBudget", "shardwire-server"),
    ],
)
def test_a_selector_matches_its_pods(kind, name):
    selector = find(kind, name)["selector"]
    labels = find("StatefulSet", name)["template"]["metadata"]["labels"]
    assert selector.get("matchLabels", selector) == labels


def test_the_containers_run_a_cluster_through_updates_and_deaths():
    output = output_of([HERE / "loopback_only.sh", sys.executable, HERE / "pods.py"])
    assert "passed: deleting all but checkpoints" in output
