// Runs the network in a browser or under Node. model.d.mts has its types.
import { countCores, startTeam } from './model_threads.mjs';

const NETWORK = @network;
const FILES = {
  plain: new URL('./model.wasm', import.meta.url),
  relaxed: new URL('./model_relaxed.wasm', import.meta.url),
  // For each variant of the kernels.
  weights: [@weights],
};
// Any other type has a byte for each element.
export const ARRAYS = @arrays;
const PAGE_BYTES = 1 << 16, FIRST_PAGES = 256, MOST_PAGES = 65535, STACK_BYTES = 1 << 20, USUAL_THREADS = 4;
// A module with one instruction of relaxed SIMD.
const RELAXED_PROBE = [0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 0, 1, 123, 3, 2, 1, 0, 10, 11, 1, 9, 0, 65, 0, 253, 15, 253, 129, 2, 11];

async function read(url) {
  if (url.protocol === 'file:') return (await import(/* webpackIgnore: true */ 'node:fs/promises')).readFile(url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot load ${url}: ${response.status} ${response.statusText}`);
  return new Uint8Array(await response.arrayBuffer());
}

// Shared memory reserves its greatest size at once, which a phone may refuse.
function sharedMemory(maximum = MOST_PAGES) {
  try {
    return new WebAssembly.Memory({ initial: FIRST_PAGES, maximum, shared: true });
  } catch (refusal) {
    if (maximum * PAGE_BYTES <= NETWORK.weightsBytes || maximum <= FIRST_PAGES) throw refusal;
    return sharedMemory(maximum >> 1);
  }
}

function fromHalf(bits) {
  const exponent = (bits >> 10) & 31, fraction = bits & 1023;
  return (bits >> 15 ? -1 : 1) * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}

// The file is runs of three counts: of bytes to skip, of bytes that follow, and of float16 after those, for float32.
function unpack(file, weights) {
  const floats = Float32Array.from({ length: 1 << 16 }, (_, bits) => fromHalf(bits));
  const view = new DataView(file.buffer, file.byteOffset, file.length);
  const wide = new Float32Array(weights.buffer, weights.byteOffset, weights.length >> 2);
  for (let from = 0, to = 0; from < file.length; ) {
    const [skipped, bytes, halves] = [0, 4, 8].map((at) => view.getUint32(from + at, true));
    weights.set(file.subarray(from + 12, (from += 12 + bytes)), (to += skipped / 4) * 4);
    to += bytes / 4;
    for (const end = to + halves; to < end; from += 2) wide[to++] = floats[view.getUint16(from, true)];
  }
}

const product = (shape) => shape.reduce((all, extent) => all * extent, 1);
const describe = (shape) => `[${shape.map((extent) => extent ?? '?').join(', ')}]`;

function tensorFor(port, given) {
  const name = `input ${JSON.stringify(port.name)}`, Elements = ARRAYS[port.dtype] ?? Uint8Array;
  if (given === undefined || given === null) throw new TypeError(`${name} is missing`);
  let { data, shape } = ArrayBuffer.isView(given) ? { data: given } : given;
  if (Elements === Uint8Array && data instanceof Uint8ClampedArray) data = new Uint8Array(data.buffer, data.byteOffset, data.length);
  if (!(data instanceof Elements)) throw new TypeError(`${name} takes a ${Elements.name}, or { data, shape } with one`);
  const open = port.shape.filter((extent) => typeof extent !== 'number').length;
  if (!shape && open > 1) throw new TypeError(`${name} has the open shape ${describe(port.shape)}, so give { data, shape }`);
  const rest = data.length / product(port.shape.filter((extent) => typeof extent === 'number'));
  const elements = `${data.length} elements${shape ? ` in ${describe(Array.from(shape))}` : ''}`;
  shape ??= port.shape.map((extent) => (typeof extent === 'number' ? extent : rest));
  const isExtent = (extent) => Number.isInteger(extent) && extent >= 0;
  if (shape.length !== port.shape.length || !shape.every(isExtent) || product(shape) !== data.length) {
    throw new RangeError(`${name} takes the shape ${describe(port.shape)}, which ${elements} do not have`);
  }
  return { bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength), shape };
}

export async function load({ threads, relaxed = true } = {}) {
  const mayShare = globalThis.crossOriginIsolated ?? true;
  threads = mayShare ? (threads ?? Math.min(await countCores(), USUAL_THREADS)) : 1;
  if (!Number.isInteger(threads) || threads < 1) throw new RangeError('threads must be a whole number from 1');
  relaxed &&= WebAssembly.validate(new Uint8Array(RELAXED_PROBE));
  const compiling = read(relaxed ? FILES.relaxed : FILES.plain).then((bytes) => WebAssembly.compile(bytes));
  const [code, onlyFile] = await Promise.all([compiling, FILES.weights.length === 1 && read(FILES.weights[0])]);

  let team, watch, memory = sharedMemory();
  const env = { memory, share: (...range) => team.share(...range), dispatched: (number) => watch(number) };
  let { exports } = await WebAssembly.instantiate(code, { env });
  exports._initialize();
  const variant = exports.variant(), file = onlyFile || (await read(FILES.weights[variant]));
  if (file.length !== NETWORK.downloadBytes[variant]) {
    throw new Error(`${FILES.weights[variant]} is cut off, or is from another compilation`);
  }
  const at = (Elements, address, length) => {
    if (!address) throw new RangeError('there is not enough memory');
    return new Elements(memory.buffer, address >>> 0, length);
  };
  const check = (sentence) => {
    const rest = sentence && at(Uint8Array, sentence);
    if (rest) throw new Error(new TextDecoder().decode(rest.slice(0, rest.indexOf(0))));
  };
  const weights = at(Uint8Array, exports.reserve(NETWORK.weightsBytes), NETWORK.weightsBytes);
  file.length === weights.length ? weights.set(file) : unpack(file, weights);
  check(exports.start(weights.byteOffset, variant, threads));
  const shapes = exports.reserve(8 * Math.max(0, ...NETWORK.inputs.map((port) => port.shape.length)));
  const stacks = Array.from({ length: threads - 1 }, () => at(Uint8Array, exports.reserve(STACK_BYTES)).byteOffset + STACK_BYTES);
  if (threads > 1) team = await startTeam(code, memory, exports.work, stacks);

  const open = () => {
    if (!exports) throw new Error('the network has been closed');
    return exports;
  };
  function run(inputs = {}, { afterDispatch } = {}) {
    const { place, setInput, outputShape, outputData } = open();
    const unknown = Object.keys(inputs).find((name) => !NETWORK.inputs.some((port) => port.name === name));
    if (unknown !== undefined) {
      throw new TypeError(`there is no input ${JSON.stringify(unknown)}; they are ${JSON.stringify(NETWORK.inputs.map((port) => port.name))}`);
    }
    NETWORK.inputs.forEach((port, index) => {
      const { bytes, shape } = tensorFor(port, Object.hasOwn(inputs, port.name) ? inputs[port.name] : undefined);
      at(Uint8Array, place(index, bytes.length), bytes.length).set(bytes);
      at(BigInt64Array, shapes, shape.length).set(Array.from(shape, BigInt));
      check(setInput(index, bytes.length, shapes, shape.length));
    });
    watch = afterDispatch;
    // An exception skips the code that would give the stack back.
    const { __stack_pointer: stack } = exports, top = stack.value;
    try {
      check(exports.run(watch ? 1 : 0));
    } finally {
      stack.value = top;
    }
    const result = (port, index) => {
      const shape = Array.from(at(BigInt64Array, outputShape(index), port.shape.length), Number);
      return [port.name, { data: at(ARRAYS[port.dtype] ?? Uint8Array, outputData(index), product(shape)).slice(), shape }];
    };
    return Object.fromEntries(NETWORK.outputs.map(result));
  }
  return {
    inputs: structuredClone(NETWORK.inputs),
    outputs: structuredClone(NETWORK.outputs),
    threads,
    relaxed,
    variant,
    run,
    reset: () => open().reset(),
    setSeed: (seed) => open().setSeed(BigInt(seed)),
    close() {
      team?.stop();
      team = memory = exports = undefined;
    },
  };
}
