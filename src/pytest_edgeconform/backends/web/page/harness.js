// Answers the calls of tab.py. The import map says which library's module is the "driver".

import * as gpu from "./gpu.js";
import { receive, send } from "./tensors.js";

const lines = [];
let driver;

for (const level of ["debug", "log", "info", "warn", "error"]) {
  console[level] = (...parts) => lines.push([level, plain(parts)]);
}
addEventListener("error", (event) => console.error(event.message));
addEventListener("unhandledrejection", (event) => console.error(event.reason));

/** A console message as text, without the styles that its %c marks ask for. */
function plain([first, ...rest]) {
  const pieces = String(first).split("%c");
  return [pieces.join(""), ...rest.slice(pieces.length - 1).map(String)].join(" ");
}

const actions = {
  async start({ limits }) {
    const value = await gpu.start(limits);
    driver = await import("driver");
    await driver.start();
    return { value };
  },
  async load(options) {
    await driver.unload();
    return { value: await driver.load(options) };
  },
  async run(options, tensors) {
    const before = gpu.dispatches;
    const outputs = await driver.run(options, await receive(tensors));
    return { value: { dispatches: gpu.dispatches - before }, ...(await send(outputs)) };
  },
  async unload() {
    await driver.unload();
  },
};

export async function answer(request) {
  const { action, options, ...tensors } = JSON.parse(request);
  const reply = { value: null, tensors: [], inline: null, error: null, spoiled: false };
  gpu.watch();
  try {
    // A library may wait for ever on a device that is lost.
    Object.assign(reply, await Promise.race([actions[action](options, tensors), gpu.lost]));
  } catch (error) {
    reply.error = String(error?.message || error);
    reply.spoiled = !driver?.survives(error);
  }
  reply.gpu_errors = await gpu.errors();
  reply.spoiled ||= reply.gpu_errors.length > 0;
  return JSON.stringify({ ...reply, console: lines.splice(0) });
}
