// Runs a WASI program, with this process's files and environment. It serves as a cargo runner.
//
// Usage: node wasi.mjs MODULE [ARGUMENT...]
import { readFileSync } from "node:fs";
import { WASI } from "node:wasi";

const args = process.argv.slice(2);
const wasi = new WASI({ version: "preview1", args, env: process.env, preopens: { "/": "/" }, returnOnExit: true });
const imports = { wasi_snapshot_preview1: wasi.wasiImport };
process.exitCode = wasi.start((await WebAssembly.instantiate(readFileSync(args[0]), imports)).instance);
