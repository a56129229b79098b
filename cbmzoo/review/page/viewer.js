// The image with its layers: zooming, brightness and contrast, and drawing a box.
import { $ } from "./basics.js";

const stage = $("#stage"), sheet = $("#sheet"), box = $("#box"), draw = $("#draw");
let shape = [1, 1], zoom = 1, centre = [0.5, 0.5], start = null, onBox;
const fingers = new Map();
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export function fit(newShape = shape) {
  [shape, zoom, centre] = [newShape, 1, [0.5, 0.5]];
  place();
}

export function whenBoxIsDrawn(handle) {
  onBox = handle;
}

export function setDrawing(on) {
  draw.ariaPressed = on;
  stage.classList.toggle("drawing", on);
  [box.hidden, start] = [true, null];
}

function place() {
  const [height, width] = shape;
  const scale = zoom * Math.min(stage.clientWidth / width, stage.clientHeight / height);
  centre = centre.map((share) => clamp(share, 0, 1));
  Object.assign(sheet.style, {
    width: `${scale * width}px`,
    height: `${scale * height}px`,
    left: `${stage.clientWidth / 2 - centre[0] * scale * width}px`,
    top: `${stage.clientHeight / 2 - centre[1] * scale * height}px`,
  });
}

// Where a pointer is, in shares of the image's width and height.
function pointerPosition(event) {
  const { left, top, width, height } = sheet.getBoundingClientRect();
  return [clamp((event.clientX - left) / width, 0, 1), clamp((event.clientY - top) / height, 0, 1)];
}

function zoomBy(factor, around = centre) {
  const before = zoom;
  zoom = clamp(zoom * factor, 1, 32);
  centre = centre.map((share, axis) => (zoom === 1 ? 0.5 : around[axis] + ((share - around[axis]) * before) / zoom));
  place();
}

function corners(event) {
  const [x, y] = pointerPosition(event), [u, v] = start;
  return [Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)];
}

function adjust() {
  for (const name of ["brightness", "contrast"]) sheet.style.setProperty(`--${name}`, $(`#${name}`).value);
}

stage.onpointerdown = (event) => {
  stage.setPointerCapture(event.pointerId);
  fingers.set(event.pointerId, event);
  start = draw.ariaPressed === "true" && fingers.size === 1 ? pointerPosition(event) : null;
};
stage.onpointermove = (event) => {
  const last = fingers.get(event.pointerId);
  if (!last) return;
  fingers.set(event.pointerId, event);
  const other = [...fingers.values()].find((finger) => finger !== event);
  const distanceToOther = (finger) => Math.hypot(finger.clientX - other.clientX, finger.clientY - other.clientY) || 1;
  if (start) {
    const [left, top, right, bottom] = corners(event);
    box.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
    box.hidden = false;
  } else if (other) zoomBy(distanceToOther(event) / distanceToOther(last));
  else if (zoom > 1) {
    centre[0] -= (event.clientX - last.clientX) / sheet.clientWidth;
    centre[1] -= (event.clientY - last.clientY) / sheet.clientHeight;
    place();
  }
};
stage.onpointerup = stage.onpointercancel = (event) => {
  fingers.delete(event.pointerId);
  if (!start) return;
  const [left, top, right, bottom] = event.type === "pointerup" ? corners(event) : [0, 0, 0, 0];
  const isDrag = (right - left) * sheet.clientWidth > 5 && (bottom - top) * sheet.clientHeight > 5;
  setDrawing(!isDrag);
  if (isDrag) onBox([left, top, right, bottom].map((share, n) => Math.round(share * shape[1 - (n % 2)])));
};
stage.onwheel = (event) => {
  event.preventDefault();
  zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2, pointerPosition(event));
};
draw.onclick = () => setDrawing(draw.ariaPressed !== "true");
$("#zoom-in").onclick = () => zoomBy(1.5);
$("#zoom-out").onclick = () => zoomBy(1 / 1.5);
$("#brightness").oninput = $("#contrast").oninput = adjust;
$("#fit").onclick = () => {
  $("#brightness").value = $("#contrast").value = 1;
  adjust();
  fit();
};
new ResizeObserver(place).observe(stage);
