// Runs the MiniLM of this folder in WebAssembly.
//
// Usage: node minilm.mjs MODULE FOLDER [compare [--json]]
// It prints what the `minilm` program does, or times int8 beside candle's f32.
import { readFileSync } from "node:fs";
import { join } from "node:path";

const [path, folder, ...options] = process.argv.slice(2);
const WIDTH = 384;

// candle links to JavaScript for random numbers, which inference never draws.
const missing = (name) => () => {
  throw new Error(`the module called ${name}`);
};
const imports = new Proxy({}, { get: () => new Proxy({}, { get: (_, name) => missing(name) }) });
const { exports: wasm } = (await WebAssembly.instantiate(readFileSync(path), imports)).instance;

function send(name) {
  const data = readFileSync(join(folder, name));
  const bytes = wasm.new_bytes(data.length);
  new Uint8Array(wasm.memory.buffer).set(data, wasm.start_of(bytes));
  return bytes;
}

const result = wasm.new_bytes(0);

function embed(model, ids) {
  wasm.embed(model, ids, result);
  const start = wasm.start_of(result);
  return wasm.memory.buffer.slice(start, start + 4 * WIDTH);
}

function seconds(model, ids) {
  const start = performance.now();
  embed(model, ids);
  return (performance.now() - start) / 1000;
}

const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
const int8 = wasm.load(send("int8.safetensors"), true);

if (options[0] === "compare") {
  const [float, ids] = [wasm.load(send("f32.safetensors"), false), send("128.u32")];
  const [ours, exact] = [int8, float].map((model) => new Float32Array(embed(model, ids)));
  const error = Math.hypot(...ours.map((y, i) => y - exact[i])) / Math.hypot(...exact);
  if (!(error < 0.05)) throw new Error(`int8 is ${error} from f32`);
  // The first rounds let the engine optimize.
  const rounds = Array.from({ length: 24 }, () => [int8, float].map((model) => seconds(model, ids))).slice(5);
  const row = {
    group: "wasm",
    op: "minilm",
    case: "128 tokens",
    through: "candle",
    threads: 1,
    peer: "builtin",
    seconds: median(rounds.map(([ours]) => ours)),
    peer_seconds: median(rounds.map(([, peer]) => peer)),
    speedup: median(rounds.map(([ours, peer]) => peer / ours)),
    error,
    isa: "SIMD128",
  };
  const ms = (time) => `${(1000 * time).toFixed(1)} ms`;
  const line = `MiniLM, 128 tokens: ${ms(row.seconds)}, and ${ms(row.peer_seconds)} in f32: ${row.speedup.toFixed(2)} times`;
  console.log(options.includes("--json") ? JSON.stringify(row) : line);
} else {
  console.log(Buffer.from(embed(int8, send("sentence.u32"))).toString("hex"));
}
