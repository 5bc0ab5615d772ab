// Tensors travel as raw bytes, one after another, with a description of each beside them.

const ARRAYS = {
  bool: Uint8Array,
  float16: globalThis.Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

/** Returns each described tensor as {dtype, shape, data}. */
export async function receive(descriptions) {
  const bytes = await (await fetch("tensors")).arrayBuffer();
  let offset = 0;
  return descriptions.map(({ dtype, shape, size, texts }) => {
    const own = bytes.slice(offset, (offset += size));
    return { dtype, shape, data: texts ?? new (ARRAYS[dtype] ?? Uint8Array)(own) };
  });
}

/** Uploads the tensors' bytes, and returns their descriptions. */
export async function send(tensors) {
  const parts = tensors.map(({ data }) => data).filter(ArrayBuffer.isView);
  // Any other kind of body is copied to Playwright too, whose channel breaks at about 100 MB.
  await fetch("reply", { method: "PUT", body: new Blob(parts) });
  return tensors.map(({ dtype, shape, data }) => ({
    dtype,
    shape: [...shape],
    size: data.byteLength ?? 0,
    texts: dtype === "string" ? data : undefined,
  }));
}
