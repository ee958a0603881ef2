// Written by haarvest export. See haarvest.d.ts for the interface.

const ERROR_WORKSPACE = -4;
const ERROR_CAPACITY = -5;
const FORMAT_BY_CHANNEL_COUNT = { 1: 0, 3: 1, 4: 3 };
const PAGE_SIZE = 65536;
const KEYPOINTS_COLUMN = 7;
// The offsets in the heap of a haarvest_image, a haarvest_options, a size_t and the pixels.
const [IMAGE, OPTIONS, SIZE, PIXELS] = [0, 32, 96, 128];

const alignSize = (size) => Math.ceil(size / 64) * 64;
const isInt32 = (value) => value === (value | 0);

function checkNumber(name, value) {
  if (typeof value !== "number") throw new TypeError(`${name} is of type ${typeof value}, expected a number`);
  return value;
}

function getSides(name, size) {
  return (Array.isArray(size) && size.length === 2 ? size : [size, size]).map((side) => checkNumber(name, side));
}

function getFormat({ data, width, height }) {
  if (!ArrayBuffer.isView(data) || !/^Uint8(Clamped)?Array$/.test(data[Symbol.toStringTag])) {
    throw new TypeError("image.data must be a Uint8Array or a Uint8ClampedArray");
  }
  const format = FORMAT_BY_CHANNEL_COUNT[data.length / (width * height)];
  if (!(isInt32(width) && isInt32(height) && width > 0) || format === undefined) {
    throw new RangeError(`image.data has ${data.length} bytes, expected 1, 3 or 4 for each of ${width}x${height} pixels`);
  }
  return format;
}

class Detector {
  #exports;
  #heap;
  #metadata;
  #capacity = 256;

  constructor(exports) {
    this.#exports = exports;
    this.#heap = alignSize(exports.__heap_base.value);
    this.#metadata = JSON.parse(this.#readString(exports.haarvest_get_metadata()));
    this.labels = Object.freeze(this.#metadata.labels);
  }

  detect(image, options = {}) {
    const exports = this.#exports;
    const heap = this.#heap;
    const format = getFormat(image);
    const { data, width, height } = image;
    const rows = heap + PIXELS + alignSize(data.length);
    this.#reserve(rows);
    new Int32Array(exports.memory.buffer, heap + IMAGE).set([heap + PIXELS, width, height, data.length / height, format]);
    new Uint8Array(exports.memory.buffer, heap + PIXELS).set(data);
    this.#writeOptions(heap + OPTIONS, options);
    this.#checkStatus(exports.haarvest_query_workspace_size(heap + IMAGE, heap + OPTIONS, heap + SIZE));
    let [workspaceSize] = new Uint32Array(exports.memory.buffer, heap + SIZE, 1);
    const rowLength = KEYPOINTS_COLUMN + 2 * this.#metadata.keypoint_count;
    for (;;) {
      const workspace = rows + alignSize(4 * rowLength * this.#capacity);
      this.#reserve(workspace + workspaceSize);
      exports.haarvest_init_workspace(workspace, workspaceSize);
      const count = exports.haarvest_detect(workspace, heap + IMAGE, heap + OPTIONS, rows, this.#capacity);
      if (count === ERROR_WORKSPACE) workspaceSize *= 2;
      else if (count === ERROR_CAPACITY) this.#capacity *= 4;
      else {
        const length = this.#checkStatus(count);
        return Array.from({ length }, (_, index) => this.#readDetection(rows + 4 * rowLength * index, rowLength));
      }
    }
  }

  #reserve(end) {
    const { memory } = this.#exports;
    if (end > memory.buffer.byteLength) memory.grow(Math.ceil((end - memory.buffer.byteLength) / PAGE_SIZE));
  }

  #readString(address) {
    const bytes = new Uint8Array(this.#exports.memory.buffer, address);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  #checkStatus(status) {
    if (status < 0) throw new RangeError(this.#readString(this.#exports.haarvest_get_error_message(status)));
    return status;
  }

  #writeOptions(address, { minSize, maxSize, scaleFactor, minConfidence, minNeighbors, ...unknown }) {
    const [unknownName] = Object.keys(unknown);
    if (unknownName !== undefined) throw new TypeError(`${unknownName} is not an option`);
    this.#exports.haarvest_get_default_options(address);
    const doubles = new Float64Array(this.#exports.memory.buffer, address, 6);
    if (minSize !== undefined) doubles.set(getSides("minSize", minSize), 0);
    if (maxSize !== undefined) doubles.set(getSides("maxSize", maxSize), 2);
    if (scaleFactor !== undefined) doubles[4] = checkNumber("scaleFactor", scaleFactor);
    if (minConfidence !== undefined) doubles[5] = checkNumber("minConfidence", minConfidence);
    if (minNeighbors !== undefined) {
      if (!isInt32(minNeighbors)) throw new TypeError(`minNeighbors=${minNeighbors} must be a 32-bit integer`);
      new Int32Array(doubles.buffer, address + doubles.byteLength, 1)[0] = minNeighbors;
    }
  }

  #readDetection(address, rowLength) {
    const row = new Float32Array(this.#exports.memory.buffer, address, rowLength);
    const classId = new Int32Array(row.buffer, address, rowLength)[6];
    const { keypoint_count: length, is_rotated: isRotated } = this.#metadata;
    const getKeypoint = (_, index) => [row[KEYPOINTS_COLUMN + 2 * index], row[KEYPOINTS_COLUMN + 2 * index + 1]];
    return {
      xyxy: [...row.subarray(0, 4)],
      confidence: row[4],
      label: this.labels[classId],
      classId,
      angle: isRotated ? row[5] : null,
      keypoints: length ? Array.from({ length }, getKeypoint) : null,
    };
  }
}

async function compileModule(source) {
  if (source instanceof WebAssembly.Module) return source;
  if (typeof source !== "string" && !(source instanceof URL)) return WebAssembly.compile(source);
  const files = globalThis.process?.getBuiltinModule?.("node:fs/promises");
  if (files && String(source).startsWith("file:")) return WebAssembly.compile(await files.readFile(new URL(source)));
  const response = await fetch(source);
  if (!response.ok) throw new Error(`cannot load ${source}: HTTP status ${response.status}`);
  return WebAssembly.compile(await response.arrayBuffer());
}

export async function loadDetector(source = new URL("haarvest.wasm", import.meta.url)) {
  const module = await compileModule(source);
  // The module imports only functions of math.h, such as exp and expf.
  const functions = WebAssembly.Module.imports(module).map(({ name }) => [name, Math[name.replace(/f$/, "")]]);
  return new Detector((await WebAssembly.instantiate(module, { env: Object.fromEntries(functions) })).exports);
}
