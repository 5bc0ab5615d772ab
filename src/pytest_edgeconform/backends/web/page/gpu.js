// Stands between a library and WebGPU: gives it a visitor's device, and sees all of its errors.

const FILTERS = ["validation", "out-of-memory", "internal"];
const { pushErrorScope, popErrorScope } = globalThis.GPUDevice?.prototype ?? {};

const devices = new Set();
const seen = [];
const loss = Promise.withResolvers();

/** Rejects when a device is lost. */
export const lost = loss.promise;
/** How many times work has been given to the GPU. */
export let dispatches = 0;

/** Returns a description of the adapter. With limits "default", it offers no more than those. */
export async function start(limits) {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("the browser has no WebGPU adapter");
  const { vendor, architecture, description, isFallbackAdapter } = adapter.info;
  // A device for which nothing is asked has the limits that the standard promises everywhere.
  const plain = await adapter.requestDevice();
  const offered = {};
  for (const name in plain.limits) offered[name] = (limits === "default" ? plain : adapter).limits[name];
  plain.destroy();
  // The flag that turns WebGPU on also adds features that no visitor has.
  const features = [...adapter.features].filter((name) => !name.startsWith("chromium-")).sort();
  Object.defineProperties(GPUAdapter.prototype, {
    limits: { get: () => offered },
    features: { get: () => new Set(features) },
  });
  intercept();
  return {
    name: description || `${vendor} ${architecture}`.trim() || "an adapter with no name",
    software: Boolean(isFallbackAdapter ?? adapter.isFallbackAdapter),
    features,
    limits: offered,
  };
}

function intercept() {
  // On a machine with two GPUs, the one that is named must be the one that computes.
  wrap(GPU, "requestAdapter", (call) => call({ powerPreference: "high-performance" }));
  wrap(GPUAdapter, "requestDevice", async (call, descriptor) => adopt(await call(descriptor)));
  wrap(GPUDevice, "popErrorScope", async (call) => note(await call()));
  for (const name of ["dispatchWorkgroups", "dispatchWorkgroupsIndirect"]) {
    wrap(GPUComputePassEncoder, name, (call, ...sizes) => {
      dispatches += 1;
      call(...sizes);
    });
  }
}

function wrap({ prototype }, name, around) {
  const original = prototype[name];
  prototype[name] = function (...parts) {
    return around(original.bind(this), ...parts);
  };
}

function adopt(device) {
  devices.add(device);
  open(device);
  device.addEventListener("uncapturederror", (event) => note(event.error));
  device.lost.then(({ reason, message }) => {
    devices.delete(device);
    if (reason !== "destroyed") loss.reject(note(new Error(`the device was lost: ${message}`)));
  });
  return device;
}

function note(error) {
  if (error) seen.push(error.message);
  return error;
}

function open(device) {
  for (const filter of FILTERS) pushErrorScope.call(device, filter);
}

/** Starts to collect errors. Unlike events, scopes can be waited for. */
export function watch() {
  devices.forEach(open);
}

/** The errors since watch(), once each. */
export async function errors() {
  const scopes = [...devices].flatMap((device) => FILTERS.map(() => popErrorScope.call(device)));
  // An error in one of these scopes caused whatever the library went on to notice.
  const caught = (await Promise.allSettled(scopes)).flatMap(({ value }) => value?.message ?? []);
  return [...new Set([...caught, ...seen.splice(0)])];
}
