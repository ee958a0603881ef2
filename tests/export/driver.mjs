// Usage: node driver.mjs EXPORT_DIRECTORY < REQUESTS.json. Prints the detections or the error of each request.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const { loadDetector } = await import(pathToFileURL(`${process.argv[2]}/haarvest.js`));
const detector = await loadDetector();

function answerRequest({ data, width, height, options }) {
  try {
    return detector.detect({ data: Uint8Array.fromBase64(data), width, height }, options);
  } catch (error) {
    return `${error.name}: ${error.message}`;
  }
}

console.log(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).map(answerRequest)));
