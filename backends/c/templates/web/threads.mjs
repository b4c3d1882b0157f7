// The threads of model.mjs, which share each kernel's range in pieces. This file is also what a worker runs.

// The cells that they have in common. A thread takes a piece by counting UNTAKEN down, and only then reads the others,
// which hold until every piece is finished.
const [UNTAKEN, UNFINISHED, TASK, ARGUMENT, COUNT, PIECES, HAS_FAILED] = Array(7).keys();
const PIECES_FOR_EACH_THREAD = 4, SPINS_BEFORE_SLEEP = 1 << 18, WORKER_NAME = 'tosac';
const node = globalThis.process?.versions?.node && (await import(/* webpackIgnore: true */ 'node:worker_threads'));

export async function countCores() {
  return node ? (await import(/* webpackIgnore: true */ 'node:os')).availableParallelism() : (navigator.hardwareConcurrency ?? 1);
}

function takePieces(cells, work) {
  for (let untaken; (untaken = Atomics.load(cells, UNTAKEN)) > 0; ) {
    if (Atomics.compareExchange(cells, UNTAKEN, untaken, untaken - 1) !== untaken) continue;
    const start = (piece) => Math.floor((cells[COUNT] * piece) / cells[PIECES]), piece = cells[PIECES] - untaken;
    try {
      work(cells[TASK], cells[ARGUMENT], start(piece), start(piece + 1));
    } catch {
      Atomics.store(cells, HAS_FAILED, 1);
    }
    Atomics.sub(cells, UNFINISHED, 1);
  }
}

async function serve({ code, memory, stack, cells }, reply) {
  const { exports } = await WebAssembly.instantiate(code, { env: { memory, share() {}, dispatched() {} } });
  exports.__stack_pointer.value = stack;
  reply();
  for (;;) {
    takePieces(cells, exports.work);
    for (let spins = 0; spins < SPINS_BEFORE_SLEEP && Atomics.load(cells, UNTAKEN) === 0; ) spins++;
    Atomics.wait(cells, UNTAKEN, 0);
  }
}

function startWorker(job) {
  return new Promise((resolve, reject) => {
    if (node) {
      const worker = new node.Worker(new URL(import.meta.url), { workerData: { [WORKER_NAME]: job }, execArgv: [] });
      worker.once('error', reject).once('message', () => (worker.unref(), resolve(worker)));
    } else {
      const worker = new Worker(new URL('./model_threads.mjs', import.meta.url), { type: 'module', name: WORKER_NAME });
      worker.onerror = ({ message }) => reject(new Error(`cannot start a thread: ${message}`));
      worker.onmessage = () => resolve(worker);
      worker.postMessage(job);
    }
  });
}

export async function startTeam(code, memory, work, stacks) {
  const cells = new Int32Array(new SharedArrayBuffer(64));
  const workers = await Promise.all(stacks.map((stack) => startWorker({ code, memory, stack, cells })));
  return {
    share(task, argument, count) {
      if (count <= 1) return work(task, argument, 0, count);
      const pieces = Math.min(count, PIECES_FOR_EACH_THREAD * (workers.length + 1));
      cells.set([pieces, task, argument, count, pieces, 0], UNFINISHED);
      Atomics.store(cells, UNTAKEN, pieces);
      Atomics.notify(cells, UNTAKEN);
      takePieces(cells, work);
      // A page's own thread may not sleep.
      while (Atomics.load(cells, UNFINISHED) > 0);
      if (cells[HAS_FAILED]) throw new Error('a kernel failed');
    },
    stop: () => workers.forEach((worker) => worker.terminate()),
  };
}

if (node?.workerData?.[WORKER_NAME]) serve(node.workerData[WORKER_NAME], () => node.parentPort.postMessage(null));
else if (globalThis.WorkerGlobalScope && name === WORKER_NAME) onmessage = ({ data }) => serve(data, () => postMessage(null));
