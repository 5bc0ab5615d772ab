// Drives LiteRT.js, as an app would.

import { loadAndCompile, loadLiteRt, Tensor, TensorBufferType } from "library";

let model;

export async function start() {
  // Without JSPI, one op that the GPU turns down sends the whole model to the CPU.
  await loadLiteRt("library/wasm/", { jspi: "Suspending" in WebAssembly });
}

export async function load({ precision = "fp32" }) {
  model = await loadAndCompile("model", { accelerator: "webgpu", gpuOptions: { precision } });
  const buffers = Object.values(model.signatures).every(onGpu);
  // 2.0 has no such property, so there the log and the buffers decide alone.
  return { delegated: model.isFullyAccelerated ?? true, buffers };
}

/** isFullyAccelerated counts XNNPACK too, but only the GPU asks for buffers outside the host. */
function onGpu(signature) {
  return [...signature.getInputDetails(), ...signature.getOutputDetails()].some((details) =>
    [...details.supportedBufferTypes].some((type) => type !== TensorBufferType.HOST_MEMORY),
  );
}

/** A file with no signature goes by the order of its graph. */
export async function run({ signature, inputs, outputs }, tensors) {
  const given = tensors.map(({ data, shape }) => new Tensor(data, shape));
  const named = () => Object.fromEntries(inputs.map((name, index) => [name, given[index]]));
  const results = await (inputs ? model.signatures[signature].run(named()) : model.run(given));
  const taken = [];
  for (const tensor of outputs?.map((name) => results[name]) ?? results) {
    const { dtype, layout } = tensor.type;
    taken.push({ dtype, shape: layout.dimensions, data: await tensor.data() });
  }
  for (const tensor of [...given, ...Object.values(results)]) tensor.delete();
  return taken;
}

export function unload() {
  model?.delete();
  model = undefined;
}

/** Its errors are thrown through its C++ code, which then cleans nothing up. */
export function survives() {
  return false;
}
