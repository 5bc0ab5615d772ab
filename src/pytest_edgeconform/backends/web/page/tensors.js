// Tensors travel as raw bytes, one after another, with a description of each beside them.
// Few bytes go inside the call as base64, which is faster than a request of their own.

const INLINE = 32768;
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
export async function receive({ tensors: descriptions, inline }) {
  const bytes =
    inline === null
      ? await (await fetch("tensors")).arrayBuffer()
      : Uint8Array.from(atob(inline), (letter) => letter.charCodeAt(0)).buffer;
  let offset = 0;
  return descriptions.map(({ dtype, shape, size, texts }) => {
    const own = bytes.slice(offset, (offset += size));
    return { dtype, shape, data: texts ?? new (ARRAYS[dtype] ?? Uint8Array)(own) };
  });
}

/** Returns the tensors' descriptions, with their bytes unless those have been uploaded. */
export async function send(tensors) {
  const parts = tensors.map(({ data }) => data).filter(ArrayBuffer.isView);
  let inline = null;
  if (parts.reduce((sum, part) => sum + part.byteLength, 0) <= INLINE) {
    const views = parts.map((part) => new Uint8Array(part.buffer, part.byteOffset, part.byteLength));
    inline = btoa(views.map((view) => String.fromCharCode(...view)).join(""));
  } else {
    // Any other kind of body is copied to Playwright too, whose channel breaks at about 100 MB.
    await fetch("reply", { method: "PUT", body: new Blob(parts) });
  }
  const describe = ({ dtype, shape, data }) => ({
    dtype,
    shape: [...shape],
    size: data.byteLength ?? 0,
    texts: dtype === "string" ? data : undefined,
  });
  return { tensors: tensors.map(describe), inline };
}
