"""Runs both examples on two nodes on the loopback address, which have no C compiler, and kills a worker midway."""

import json
import os
import signal
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import ray
import tosac
from batch import classify
from endpoint import Classifier
from ray import serve
from ray.cluster_utils import Cluster

HERE = Path(__file__).resolve().parent
MODEL = str(HERE.parent.parent / "tests/cases/onnx/classifier/model.onnx")
ROWS, PARTS, LOOPBACK, PORT = 6000, 100, "127.0.0.1", 8765


def start_cluster(scratch: Path) -> Cluster:
    own = dict(os.environ)
    # The nodes inherit these.
    os.environ.update(CC="/no/compiler", TOSAC_CACHE_DIR=str(scratch / "cache"), PYTHONPATH=str(HERE))
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=2, node_ip_address=LOOPBACK, object_store_memory=200 << 20, include_dashboard=False)
    os.environ.clear()
    os.environ.update(own)
    ray.init(cluster.address, _node_ip_address=LOOPBACK)
    return cluster


def check_batch(samples: Any, expected: Any, obituary: Path) -> None:
    parts = np.array_split(np.arange(ROWS), PARTS)

    def read(part: Any) -> dict[str, Any]:
        # Ray runs this in the workers that hold the model.
        if part["id"][0] == PARTS // 2 and not obituary.exists():
            obituary.write_text(ray.get_runtime_context().get_actor_id() or "")
            os.kill(os.getpid(), signal.SIGKILL)
        return {"id": (ids := parts[part["id"][0]]), "x": samples[ids % len(samples)]}

    rows = ray.data.range(PARTS, override_num_blocks=PARTS).map_batches(read, batch_size=1)
    found = [(row["id"], row["score"]) for row in classify(MODEL, rows).iter_rows()]
    assert obituary.read_text(), "what was killed was no worker of the model"
    ids, scores = zip(*sorted(found))
    assert ids == tuple(range(ROWS))
    np.testing.assert_allclose(scores, np.resize(expected, ROWS), rtol=1e-5)
    print(f"Ray Data gave each of {ROWS} rows once, with a worker killed")


def post(content: Any) -> tuple[int, Any]:
    request = urllib.request.Request(f"http://{LOOPBACK}:{PORT}/", json.dumps(content).encode())
    try:
        with urllib.request.urlopen(request) as answer:
            return answer.status, json.load(answer)
    except urllib.error.HTTPError as refusal:
        return refusal.code, None


def check_endpoint(samples: Any, expected: Any) -> None:
    serve.start(http_options={"host": LOOPBACK, "port": PORT})
    serve.run(Classifier.bind(tosac.load(MODEL, threads=1, dim={"h": 16, "w": 16})))  # type: ignore[attr-defined]
    with ThreadPoolExecutor(32) as clients:
        refusal, *answers = clients.map(post, [[1, 2, 3], *samples.tolist()])
    assert refusal[0] == 400
    np.testing.assert_allclose([answer["score"] for _, answer in answers], expected, rtol=1e-5)
    largest = max(answer["batch"] for _, answer in answers)
    assert largest > 1
    print(f"Ray Serve answered {len(answers)} requests, in batches of up to {largest}")
    serve.shutdown()


def main() -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    samples = np.random.default_rng(0).standard_normal((128, 3, 16, 16), np.float32)
    expected = tosac.load(MODEL, threads=1)(samples).max(axis=1)
    with tempfile.TemporaryDirectory() as scratch:
        cluster = start_cluster(Path(scratch))
        try:
            check_batch(samples, expected, Path(scratch) / "killed")
            check_endpoint(samples, expected)
        finally:
            ray.shutdown()
            cluster.shutdown()


if __name__ == "__main__":
    main()
