// Answers the calls that arrive on standard input. A message is its length and JSON, and then its tensors' bytes.
import fs from 'node:fs';
import { pathToFileURL } from 'node:url';
import v8 from 'node:v8';

// Without these, the first calls would run unoptimised, and an older Node would hide relaxed SIMD.
v8.setFlagsFromString('--no-liftoff');
if (parseInt(process.versions.node) === 20) v8.setFlagsFromString('--experimental-wasm-relaxed-simd');

function receive(length) {
  const bytes = new Uint8Array(length);
  for (let filled = 0; filled < length; ) filled += fs.readSync(0, bytes, filled, length - filled) || process.exit();
  return bytes.buffer;
}

function send(message, tensors = []) {
  const text = Buffer.from(JSON.stringify(message));
  const parts = [new Uint32Array([text.length]), text, ...tensors].map((own) => new Uint8Array(own.buffer, own.byteOffset, own.byteLength));
  return new Promise((resolve) => process.stdout.write(Buffer.concat(parts), resolve));
}

function answer(request) {
  if (request.reset) return network.reset(), send({});
  if (request.seed) return network.setSeed(request.seed), send({});
  const tensor = ({ bytes, shape }, at) => [network.inputs[at].name, { data: new (ARRAYS[network.inputs[at].dtype] ?? Uint8Array)(receive(bytes)), shape }];
  const inputs = Object.fromEntries(request.inputs.map(tensor)), times = [];
  let lap = performance.now();
  const afterDispatch = (dispatch) => times.push([dispatch, (-lap + (lap = performance.now())) / 1e3]);
  const results = network.run(inputs, request.is_timed ? { afterDispatch } : {});
  const outputs = network.outputs.map(({ name }) => results[name]);
  return send({ shapes: outputs.map(({ shape }) => shape), times }, outputs.map(({ data }) => data));
}

const { load, ARRAYS } = await import(pathToFileURL(process.argv[1]));
const network = await load({ threads: Number(process.argv[2]) }).catch(({ message }) => send({ error: message }).then(() => process.exit()));
await send({ variant: network.variant });
for (;;) {
  const request = JSON.parse(Buffer.from(receive(new Uint32Array(receive(4))[0])));
  try {
    await answer(request);
  } catch ({ message }) {
    await send({ error: message });
  }
}
