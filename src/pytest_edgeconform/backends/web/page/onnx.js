// Drives ONNX Runtime Web, as an app would.

import * as ort from "library";
import * as gpu from "./gpu.js";

let session;
let programs;

export function start() {
  ort.env.wasm.numThreads = 1;
  gpu.shareShaders();
  // JSEP keeps compiled programs for all sessions, under keys that leave some attributes out, so
  // one file could be given another's program. That cache is private: catch it at its first use.
  const { set } = Map.prototype;
  Map.prototype.set = function (key, value) {
    if (value?.computePipeline) [programs, Map.prototype.set] = [this, set];
    return set.call(this, key, value);
  };
}

export async function load({ externalData = [], optimize = true }) {
  session = await ort.InferenceSession.create("model", {
    executionProviders: ["webgpu"],
    externalData,
    graphOptimizationLevel: optimize ? "all" : "disabled",
    // Only the verbose log says where each node is placed.
    logSeverityLevel: 0,
  });
  return {};
}

export async function run({ inputs = session.inputNames, outputs = session.outputNames }, tensors) {
  const feeds = tensors.map(({ dtype, data, shape }, index) => [
    inputs[index],
    new ort.Tensor(dtype, data, shape),
  ]);
  const results = await session.run(Object.fromEntries(feeds));
  return outputs
    .map((name) => results[name])
    .map(({ type, dims, data }) => ({ dtype: type, shape: dims, data }));
}

export async function unload() {
  const last = session;
  session = undefined;
  await last?.release();
  programs?.clear();
  // It pools buffers too, and a kernel that writes nothing would return an earlier file's answer.
  gpu.zeroBuffers();
}

/** Whether the library is in order after this error: it turned a file down, and did not trap. */
export function survives(error) {
  return String(error).includes("Can't create a session");
}
