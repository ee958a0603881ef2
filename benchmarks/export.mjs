// Times WebAssembly exports beside their peers; see export.py. Prints JSON: milliseconds and box counts by name.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const { peerDirectory, yunetPath, cascadePath, faceDirectory, cascadeDirectory, images, repeatCount } = JSON.parse(
  readFileSync(0, "utf8"),
);
const requirePeer = createRequire(`${peerDirectory}/`);

async function loadExport(directory) {
  const detector = await (await import(pathToFileURL(`${directory}/haarvest.js`))).loadDetector();
  return (image) => () => detector.detect(image).length;
}

// Only the network is timed: neither the conversion of its input nor the decoding of its outputs.
async function loadYunet() {
  const ort = requirePeer("onnxruntime-web");
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(readFileSync(yunetPath));
  return ({ data, width, height }) => {
    const [columns, rows] = [width, height].map((side) => Math.ceil(side / 32) * 32);
    const planes = new Float32Array(3 * rows * columns);
    for (let channel = 0; channel < 3; channel++) {
      for (let y = 0; y < height; y++) {
        for (let x = 0; x < width; x++) planes[(channel * rows + y) * columns + x] = data[4 * (y * width + x) + 2 - channel];
      }
    }
    const input = { [session.inputNames[0]]: new ort.Tensor("float32", planes, [1, 3, rows, columns]) };
    return () => session.run(input).then(() => 0);
  };
}

async function loadOpencv() {
  const loaded = requirePeer("@techstark/opencv-js");
  const cv = loaded instanceof Promise ? await loaded : loaded;
  if (!cv.Mat) await new Promise((resolve) => (cv.onRuntimeInitialized = resolve));
  cv.FS_createDataFile("/", "cascade.xml", readFileSync(cascadePath), true, false, false);
  const classifier = new cv.CascadeClassifier();
  classifier.load("cascade.xml");
  const [gray, boxes] = [new cv.Mat(), new cv.RectVector()];
  return (image) => {
    const pixels = cv.matFromImageData(image);
    return () => {
      cv.cvtColor(pixels, gray, cv.COLOR_RGBA2GRAY);
      classifier.detectMultiScale(gray, boxes, 1.1, 3);
      return boxes.size();
    };
  };
}

const preparers = {
  face: await loadExport(faceDirectory),
  yunet: await loadYunet(),
  cascade: await loadExport(cascadeDirectory),
  opencv: await loadOpencv(),
};
const results = Object.fromEntries(Object.keys(preparers).map((name) => [name, { milliseconds: 0, boxCount: 0 }]));
for (const [index, { data, width, height }] of images.entries()) {
  const image = { data: Uint8Array.fromBase64(data), width, height };
  const runs = Object.entries(preparers).map(([name, prepare]) => ({ name, run: prepare(image), times: [] }));
  for (let repeat = index ? 0 : -2; repeat < repeatCount; repeat++) {
    for (const { name, run, times } of runs) {
      const start = process.threadCpuUsage();
      const boxCount = await run();
      const { user, system } = process.threadCpuUsage(start);
      times.push((user + system) / 1000);
      if (repeat === 0) results[name].boxCount += boxCount;
    }
  }
  for (const { name, times } of runs) results[name].milliseconds += Math.min(...times) / images.length;
}
console.log(JSON.stringify(results));
process.exit();
