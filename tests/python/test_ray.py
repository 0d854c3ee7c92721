"""Clusters on a real Ray. `./run ray` runs all the jobs of ray_jobs.py."""

import os
import subprocess
import sys
from pathlib import Path

from programs import output_of, python

HERE = Path(__file__).parent


def test_ray_is_optional():
    output_of(python("import sys; assert 'ray' not in sys.modules"))


def test_clusters_on_ray_outlive_deaths(tmp_path):
    # Even with usage reports off, Ray asks the clouds' metadata hosts unless it finds this file.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "GLOO_SOCKET_IFNAME": "lo",
        "HOME": str(tmp_path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Take 127.0.0.1, and seek no route to 8.8.8.8.
        "RAY_TMPDIR": "/run",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
        "RAY_USAGE_STATS_ENABLED": "0",
        "TMPDIR": "/run",
    }
    jobs = os.environ.get("RAY_JOBS", "actors refusals").split()
    command = [HERE / "loopback_only.sh", sys.executable, HERE / "ray_jobs.py", *jobs]
    subprocess.run(command, env=variables, check=True, timeout=500)
