"""Labels a data set on a Ray cluster: batch.py MODEL ROWS RESULTS, where the last two are folders of Parquet files."""

import sys
from typing import Any

import ray
import tosac
from numpy.typing import NDArray

Batch = dict[str, NDArray[Any]]


class Classify:
    def __init__(self, model: "ray.ObjectRef[tosac.Model]") -> None:
        self.model = ray.get(model)

    def __call__(self, batch: Batch) -> Batch:
        scores = self.model(batch["x"])
        return {"id": batch["id"], "label": scores.argmax(axis=1), "score": scores.max(axis=1)}


def classify(model_file: str, rows: ray.data.Dataset) -> ray.data.Dataset:
    # Each worker has one core. The model is pickled once, and each node fetches it once.
    model = ray.put(tosac.load(model_file, threads=1))
    workers = ray.data.ActorPoolStrategy(min_size=2, max_size=64)
    return rows.map_batches(Classify, fn_constructor_args=[model], batch_size=64, num_cpus=1, compute=workers)


if __name__ == "__main__":
    classify(sys.argv[1], ray.data.read_parquet(sys.argv[2])).write_parquet(sys.argv[3])
