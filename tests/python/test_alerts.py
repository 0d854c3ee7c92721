"""The alerts and the dashboard, under promtool and in a Prometheus that scrapes a real cluster."""

import contextlib
import json
import re
import shutil
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

import shardwire as sw
from local_cluster import LocalCluster
from programs import await_that, free_address, output_of

FOLDER = Path(__file__).parents[2] / "apps/deploy/monitoring"
UNIT_TESTS = Path(__file__).with_name("alerts_test.yaml")
ALERTS = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())


def test_promtool_accepts_the_rules_and_each_has_a_unit_test_and_a_line_in_the_manual():
    output_of(["promtool", "check", "rules", "--lint-fatal", FOLDER / "alerts.yaml"])
    output_of(["promtool", "test", "rules", UNIT_TESTS])
    names = [alert["alert"] for alert in ALERTS]
    assert re.findall(r"alertname: (\w+)", UNIT_TESTS.read_text()) == names
    manual = (FOLDER.parents[2] / "docs/monitoring.md").read_text()
    assert re.findall(r"^\| `(Shardwire\w+)`", manual, re.MULTILINE) == names


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDWIRE_TOKEN", "secret")
    with LocalCluster(3, "tcp", "--replicas", "2", "--save-to", str(tmp_path / "saves")) as cluster:
        yield cluster


@pytest.fixture
def query(cluster, tmp_path):
    """Asks a Prometheus that has our configuration, with only the target and the pace changed."""
    folder, address = shutil.copytree(FOLDER, tmp_path / "monitoring"), free_address()
    config = folder / "prometheus.yaml"
    text = config.read_text().replace("shardwire-scheduler:9400", cluster.metrics_address)
    config.write_text(text.replace("15s", "500ms"))
    (folder / "token").write_text("secret\n")

    def query(expression):
        path = "api/v1/query?" + urllib.parse.urlencode({"query": expression})
        with urllib.request.urlopen(f"http://{address}/{path}") as page:
            return json.load(page)["data"]["result"]

    def has_scraped():
        assert prometheus.poll() is None
        with contextlib.suppress(urllib.error.URLError):
            return query("up == 1")

    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data", "--log.level=error"]
    with subprocess.Popen(["prometheus", *flags, f"--web.listen-address={address}"]) as prometheus:
        try:
            await_that("Prometheus has scraped", has_scraped)
            yield query
        finally:
            prometheus.kill()


def test_the_expressions_fit_what_a_cluster_serves(cluster, query):
    with sw.join(
        scheduler=cluster.address, team="clicks", rank=0, workers=1, namespace="trial"
    ) as worker:
        table = worker.table("items", 4, consistency="synchronous")

        def train_and_query(expression):
            table.update(range(100), table.pull(range(100)))
            worker.step()
            return query(expression)

        def await_series(expression):
            return await_that(f"{expression} has a value", lambda: train_and_query(expression))

        for target in (each for panel in DASHBOARD["panels"] for each in panel.get("targets", ())):
            expression = target["expr"].replace("$job", "shardwire")
            series = await_series(expression.replace("$__rate_interval", "1m"))
            for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
                assert label in series[0]["metric"], target

        with pytest.raises(sw.Error, match="timed_out"):
            worker.barrier("alone", count=2, timeout=0.01)
        for alert in ALERTS:
            labels = set()
            for selector in re.findall(r"\b(?:up|shardwire_\w+)\b(?:{.*?})?", alert["expr"]):
                labels.update(*(series["metric"] for series in await_series(selector)))
            assert labels >= set(re.findall(r"\$labels\.(\w+)", str(alert))), alert

    def await_alerts(*expected):
        """Compares the conditions that hold now, whatever time they must last."""
        wanted = {f"Shardwire{name}" for name in expected}
        alerts = [alert for alert in ALERTS if "Straggler" not in alert["alert"]]
        await_that(
            f"only {wanted} hold",
            lambda: (
                {a["alert"] for a in alerts if query(a["expr"].replace("1d:1m", "1m:1s"))} == wanted
            ),
        )

    await_alerts()
    cluster.servers[0].kill()
    await_alerts("FailedOver", "Unhealthy")
    cluster.servers[1].kill()
    cluster.servers[2].kill()
    await_alerts("FailedOver", "Unhealthy", "CopiesMissing", "RowsUnreachable")
