import concurrent.futures
import json
import urllib.request

import numpy as np

import shardwire as sw
from programs import output_of


def trial(seed, folder, **settings):
    random = np.random.default_rng(seed)
    with sw.join(**settings) as worker:
        dense = np.zeros(3)
        for action in [*random.integers(6, size=60), 5]:
            if action == 0:
                worker.checkpoint(folder, state=dense, incremental=True)
            elif action == 1 and (loaded := worker.resume(folder)):
                dense = loaded.state
            elif action == 2 and random.random() < 0.5:
                worker.drop_namespace(worker.namespace)
            else:
                table = worker.table("items", dim=3, optimizer=sw.Adam(), init=sw.Normal())
                keys = random.integers(50, size=10)
                dense += table.update_and_pull(keys, table.pull(keys) + dense).sum(axis=0)
        return dense.tobytes(), table.pull(range(50), create=False).tobytes()


def test_eight_trials_share_a_cluster_and_get_the_bits_that_they_get_alone(
    standing_cluster, tmp_path
):
    def shared(seed):
        name = f"trial-{seed}"
        return trial(seed, tmp_path / name, scheduler=standing_cluster, namespace=name)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        together = list(pool.map(shared, range(8)))
    assert together == [trial(seed, tmp_path / f"alone-{seed}", scheduler="") for seed in range(8)]
    assert len(set(together)) == 8
    with sw.join(scheduler=standing_cluster) as worker:
        assert worker.namespaces() == [f"trial-{seed}" for seed in range(8)]
        for name in worker.namespaces():
            worker.drop_namespace(name)
        assert worker.namespaces() == []


def test_the_metrics_and_top_show_the_namespace(monkeypatch):
    monkeypatch.setenv("SHARDWIRE_NAMESPACE", 'trial "7"')
    with sw.join(metrics="127.0.0.1:0") as worker:
        table = worker.table("items", dim=1)
        table.pull([1, 2])
        assert repr(table).endswith(""", namespace='trial "7"'>""")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = opener.open(f"http://{worker.metrics_address}/metrics").read().decode()
        label = r'namespace="trial \\\"7\\\""'
        assert f'table_rows{{node="server 0",shard="0",{label},table="items"}} 2' in page
        assert f'calls_total{{node="worker 0",{label},call="pull"' in page
        top = ["shardwire", "top", worker.metrics_address, "--once", "--interval", "0.01"]
        assert output_of(top).count(r"  in trial \"7\"") == 2
        view = json.loads(output_of([*top, "--json"]))
        assert view["tables"][0]["namespace"] == view["workers"][0]["namespace"] == r"trial \"7\""
