// Written by haarvest export.

/** An `ImageData`, or any rows of RGBA, RGB or gray pixels without padding. Alpha is ignored. */
export interface Pixels {
  readonly data: Uint8Array | Uint8ClampedArray;
  readonly width: number;
  readonly height: number;
}

/** An option that is left out has the value that was in effect at the export. */
export interface DetectOptions {
  /** The smallest box, in pixels: a bound on both sides, or [width, height]. */
  minSize?: number | [number, number];
  /** The largest box, likewise. */
  maxSize?: number | [number, number];
  /** The ratio of consecutive sizes, above 1. */
  scaleFactor?: number;
  /** Detections below this confidence are dropped. */
  minConfidence?: number;
  /** Groups of this many windows or fewer are dropped. */
  minNeighbors?: number;
}

export interface Detection {
  /** The corners, in pixels. */
  xyxy: [x0: number, y0: number, x1: number, y1: number];
  /** From 0 to 1. */
  confidence: number;
  label: string;
  /** The index of `label` in `Detector.labels`. */
  classId: number;
  /** Of the box about its center, in degrees clockwise; null unless the model was exported with rotations. */
  angle: number | null;
  /** Null unless the model has keypoints. */
  keypoints: [x: number, y: number][] | null;
}

export interface Detector {
  readonly labels: readonly string[];
  /** Return the objects in `image`, best first. An invalid argument throws a TypeError or a RangeError. */
  detect(image: Pixels, options?: DetectOptions): Detection[];
}

/** Load haarvest.wasm from beside this module, or from a URL, its bytes or a compiled module. */
export function loadDetector(source?: string | URL | BufferSource | WebAssembly.Module): Promise<Detector>;
