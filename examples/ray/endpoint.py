"""An HTTP endpoint that gathers requests into batches: serve run endpoint:build model=MODEL."""

import asyncio
from typing import Any

import numpy as np
import tosac
from numpy.typing import NDArray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse


@serve.deployment(num_replicas=2, max_ongoing_requests=64)
class Classifier:
    def __init__(self, model: tosac.Model) -> None:
        self.model = model

    @serve.batch(max_batch_size=32, batch_wait_timeout_s=0.005)
    async def classify(self, samples: list[NDArray[Any]]) -> list[dict[str, Any]]:
        # The call releases the GIL, so the next batch gathers meanwhile.
        scores = await asyncio.to_thread(self.model, np.stack(samples))
        return [{"label": int(row.argmax()), "score": float(row.max()), "batch": len(samples)} for row in scores]

    async def __call__(self, request: Request) -> JSONResponse:
        # A bad sample must not fail the others in its batch.
        port = self.model.inputs[0]
        try:
            sample = np.array(await request.json(), port.dtype).reshape(port.shape[1:])
        except (TypeError, ValueError) as cause:
            return JSONResponse({"error": str(cause)}, status_code=400)
        return JSONResponse(await self.classify(sample))


def build(arguments: dict[str, str]) -> serve.Application:
    return Classifier.bind(tosac.load(arguments["model"], threads=1))  # type: ignore[attr-defined]
