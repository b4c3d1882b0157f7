// Uses the ES module of a model that sums all the entries that it has been given, each times its scale.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import os from 'node:os';
import { load } from './net.mjs';

const model = await load({ threads: 2, relaxed: false });
const [entries, scale] = [Float32Array.of(1, 2, 3, 4), Float32Array.of(1, 10)];
assert.deepEqual(model.inputs[0], { name: 'entries', dtype: 'f32', shape: ['new', 2] });
const first = model.run({ entries, scale });
assert.deepEqual(model.run({ entries: { data: entries, shape: [2, 2] }, scale }).total.data, Float32Array.of(62, 84));
assert.deepEqual(first, { total: { data: Float32Array.of(31, 42), shape: [2] } });
model.reset();
assert.deepEqual(model.run({ entries, scale }), first);

for (const [inputs, message] of [
  [{ entries }, /input "scale" is missing/],
  [{ entries, scale: null }, /input "scale" is missing/],
  [undefined, /input "entries" is missing/],
  [{ entries: { data: entries, shape: [-2, -2] }, scale }, /input "entries" takes the shape/],
  [{ entries, scale, more: scale }, /there is no input "more"/],
  [{ entries: [1, 2], scale }, /input "entries" takes a Float32Array/],
  [{ entries: Float32Array.of(1, 2, 3), scale }, /input "entries" takes the shape \[new, 2\], which 3 elements do not have/],
  [{ entries: { data: entries, shape: [1, 4] }, scale }, /entries/],
  [{ entries, scale: Float32Array.of(1, 2, 3) }, /scale|Mul/],
]) {
  assert.throws(() => model.run(inputs), message);
}
const afterDispatch = () => {
  throw 'stop';
};
for (let calls = 0; calls < 20_000; calls++) assert.throws(() => model.run({ entries, scale }, { afterDispatch }), /stop/);
model.reset();
assert.deepEqual(model.run({ entries, scale }), first);
model.close();
assert.throws(() => model.reset(), /has been closed/);

const usual = await load();
assert.equal(usual.threads, Math.min(os.availableParallelism(), 4));
usual.close();

fs.appendFileSync('weights.bin', 'x');
await assert.rejects(load(), /is cut off, or is from another compilation/);
console.log('passed');
