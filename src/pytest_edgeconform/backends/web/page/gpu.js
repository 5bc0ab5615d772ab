// Stands between a library and WebGPU: gives it a visitor's device, and sees all of its errors.

const FILTERS = ["validation", "out-of-memory", "internal"];
const MAX_SHADERS = 1000;
const CLEARABLE = globalThis.GPUBufferUsage?.STORAGE | globalThis.GPUBufferUsage?.COPY_DST;
const { pushErrorScope, popErrorScope } = globalThis.GPUDevice?.prototype ?? {};

const devices = new Set();
/** Weak references to the storage buffers, each with its device. */
const buffers = new Map();
const destroyed = new WeakSet();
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
  const source = limits === "default" ? plain.limits : adapter.limits;
  const offered = {};
  for (const name in source) offered[name] = source[name];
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
  wrap(GPUAdapter, "requestDevice", async (call, parts) => adopt(await call(...parts)));
  wrap(GPUDevice, "destroy", (call, _, device) => {
    devices.delete(device);
    call();
  });
  wrap(GPUDevice, "popErrorScope", async (call) => note(await call()));
  wrap(GPUDevice, "createBuffer", (call, parts, device) => {
    const buffer = call(...parts);
    if ((buffer.usage & CLEARABLE) === CLEARABLE) buffers.set(new WeakRef(buffer), device);
    return buffer;
  });
  wrap(GPUBuffer, "destroy", (call, _, buffer) => {
    destroyed.add(buffer);
    call();
  });
  for (const name of ["dispatchWorkgroups", "dispatchWorkgroupsIndirect"]) {
    wrap(GPUComputePassEncoder, name, (call, parts) => {
      dispatches += 1;
      call(...parts);
    });
  }
}

/** Compiles each shader once. Unlike a library's own key, the source says all that it does. */
export function shareShaders() {
  const kept = new WeakMap();
  const once = (owner, key, make) => {
    const made = kept.get(owner) ?? new Map();
    kept.set(owner, made);
    if (made.size > MAX_SHADERS) made.clear();
    if (!made.has(key)) made.set(key, make());
    return made.get(key);
  };
  wrap(GPUDevice, "createShaderModule", (call, [descriptor], device) =>
    once(device, descriptor.code, () => call(descriptor)),
  );
  wrap(GPUDevice, "createComputePipeline", (call, [descriptor]) => {
    const { module, ...stage } = descriptor.compute;
    if (descriptor.layout !== "auto") return call(descriptor);
    return once(module, JSON.stringify(stage), () => call(descriptor));
  });
}

function wrap({ prototype }, name, around) {
  const original = prototype[name];
  prototype[name] = function (...parts) {
    return around(original.bind(this), parts, this);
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

/** Fills every storage buffer that a library still holds with zeros, as a new one is. */
export function zeroBuffers() {
  for (const [reference, device] of buffers) {
    const buffer = reference.deref();
    if (!buffer || destroyed.has(buffer) || !devices.has(device)) {
      buffers.delete(reference);
    } else {
      const encoder = device.createCommandEncoder();
      encoder.clearBuffer(buffer, 0, buffer.size - (buffer.size % 4));
      device.queue.submit([encoder.finish()]);
    }
  }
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
