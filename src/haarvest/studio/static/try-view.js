// The Try view: the latest model on a photo or the webcam. The slider filters the candidates in the browser.

import { sendRequest } from "./api.js";
import { clearError, createCaption, createElement, createRectangle, formatCount, formatPercent, getElement } from "./dom.js";
import { addListener, state } from "./store.js";

export function createTryView() {
  const view = getElement("try-view");
  const canvas = getElement("photo");
  const overlay = getElement("detections");
  const slider = getElement("confidence");
  let detections = [];
  let size = [1, 1];
  let imageName = "";
  let modelRound = 0;
  let repeatDetection = null; // Runs the current photo again, for a new model.
  let requestCount = 0;
  let stream = null;

  function render() {
    const hasModel = modelRound > 0;
    for (const id of ["choose", "sample", "webcam", "confidence", "download"]) getElement(id).disabled = !hasModel;
    getElement("webcam").textContent = stream ? "Stop webcam" : "Start webcam";
    getElement("confidence-value").textContent = formatPercent(slider.valueAsNumber);
    getElement("try-flag").textContent = `--min-confidence ${slider.valueAsNumber}`;
    getElement("try-empty").hidden = !canvas.hidden;
    getElement("try-empty").textContent = hasModel ? "Drop a photo here, or start the webcam." : "Train a model first, then try it here.";

    const { width, height } = overlay.getBoundingClientRect();
    if (canvas.hidden || !width) return;
    const pixelSize = Math.max(size[0] / width, size[1] / height);
    const visible = detections.filter(({ confidence }) => confidence >= slider.valueAsNumber);
    overlay.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
    overlay.replaceChildren(...visible.flatMap((box) => [createRectangle(box.xyxy, "object"), createCaption(box, "object", pixelSize)]));
    getElement("try-result").textContent = `${imageName}: ${formatCount(visible.length, "detection")} by the model of round ${modelRound}`;
  }

  /** `load` resolves to [image Blob, {size, detections}]. A result that a later request superseded is dropped. */
  async function showResult(name, load) {
    const requestNumber = ++requestCount;
    const [blob, result] = await Promise.try(load).catch((error) => {
      throw new Error(`${name}: ${error.message}`);
    });
    const bitmap = await createImageBitmap(blob);
    if (requestNumber === requestCount) {
      ({ size, detections } = result);
      imageName = name;
      Object.assign(canvas, { width: bitmap.width, height: bitmap.height, hidden: false });
      canvas.getContext("2d").drawImage(bitmap, 0, 0);
      repeatDetection = () => showResult(name, load);
      clearError();
      render();
    }
    bitmap.close();
  }

  function showFrame(blob) {
    return showResult("Webcam", async () => [blob, await sendRequest("detections", "POST", blob)]);
  }

  /** The server renders the file, since browsers cannot display HEIF or TIFF. */
  function showFile(file) {
    stopWebcam();
    if (!file || !modelRound) return;
    return showResult(file.name, () => {
      const limit = state.status.max_upload_size;
      if (file.size > limit) throw new Error(`it is larger than the upload limit of ${limit / 2 ** 20} MiB`);
      return Promise.all([sendRequest("jpeg", "POST", file), sendRequest("detections", "POST", file)]);
    });
  }

  function showRandomImage() {
    stopWebcam();
    const index = Math.floor(Math.random() * state.names.length);
    return showResult(state.names[index], async () => {
      const [blob, { size }, detections] = await Promise.all(["jpeg", "labels", "detections"].map((part) => sendRequest(`images/${index}/${part}`)));
      return [blob, { size, detections }];
    });
  }

  function stopWebcam() {
    for (const track of stream?.getTracks() ?? []) track.stop();
    stream = null;
    render();
  }

  async function runWebcam() {
    const ownStream = await navigator.mediaDevices.getUserMedia({ video: true }).catch((error) => {
      throw new Error(`Cannot open the webcam: ${error.message}`);
    });
    stopWebcam();
    stream = ownStream;
    try {
      const video = Object.assign(createElement("video"), { srcObject: stream, muted: true });
      await video.play();
      const frame = new OffscreenCanvas(video.videoWidth, video.videoHeight);
      while (stream === ownStream && !view.hidden) {
        frame.getContext("2d").drawImage(video, 0, 0);
        await showFrame(await frame.convertToBlob({ type: "image/jpeg", quality: 0.9 }));
        await new Promise(requestAnimationFrame);
      }
    } finally {
      if (stream === ownStream) stopWebcam();
    }
  }

  function updateModel() {
    if (modelRound === state.status.model_round) return;
    modelRound = state.status.model_round;
    slider.value = state.status.min_confidence;
    repeatDetection?.();
    render();
  }

  getElement("choose").addEventListener("click", () => getElement("file").click());
  getElement("file").addEventListener("change", ({ target }) => {
    const [file] = target.files;
    target.value = ""; // Choosing the same file again is then a change too.
    showFile(file);
  });
  getElement("sample").addEventListener("click", showRandomImage);
  getElement("webcam").addEventListener("click", () => (stream ? stopWebcam() : runWebcam()));
  getElement("download").addEventListener("click", () => createElement("a", { href: "api/model", download: "" }).click());
  slider.addEventListener("input", render);
  view.addEventListener("dragover", () => view.classList.add("dragging"));
  view.addEventListener("dragleave", () => view.classList.remove("dragging"));
  view.addEventListener("drop", (event) => {
    view.classList.remove("dragging");
    showFile(event.dataTransfer.files[0]);
  });
  new ResizeObserver(render).observe(overlay);
  addListener("status", updateModel);
  updateModel();

  return { show: render, shortcuts: {} };
}
