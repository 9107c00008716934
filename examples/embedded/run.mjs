// Runs one of this package's programs as WebAssembly: node run.mjs FILE.wasm
import { readFileSync } from "node:fs";

const print = (start, length) => process.stdout.write(Buffer.from(new Uint8Array(exports.memory.buffer, start, length)));
const { exports } = (await WebAssembly.instantiate(readFileSync(process.argv[2]), { host: { print } })).instance;
process.exitCode = exports.succeeds() ? 0 : 1;
