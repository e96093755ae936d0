// The map. Users' text enters the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const [menu, canvas, hover, key] = ["layer", "map", "hover", "key"].map((id) => document.getElementById(id));
const MISSING = 255, GREY = "#bfbfbf";

const scale = Math.min(canvas.width / data.size[0], canvas.height / data.size[1]);
canvas.height = scale * data.size[1];
const left = (canvas.width - scale * data.size[0]) / 2;
const points = data.points.map(([x, y]) => [left + x * scale, canvas.height - y * scale]);
const radius = Math.max(2, Math.min(9, 220 / Math.sqrt(points.length)));

const groups = new Map();
if (data.labels.length) menu.append(new Option("clusters", -1));
data.layers.forEach((layer, i) => {
  layer.bytes = Uint8Array.from(atob(layer.values), (character) => character.charCodeAt(0));
  layer.name = layer.target ? `${layer.target}: ${layer.what}` : layer.what;
  if (layer.target && !groups.has(layer.what)) {
    groups.set(layer.what, Object.assign(document.createElement("optgroup"), { label: layer.what }));
    menu.append(groups.get(layer.what));
  }
  (groups.get(layer.what) ?? menu).append(new Option(layer.name, i));
});

const clusterColour = (code) => (code < 0 ? GREY : data.palette[code % data.palette.length]);

function colourOf(layer, cell) {
  if (!layer) return clusterColour(data.codes[cell]);
  const byte = layer.bytes[cell];
  return byte === MISSING ? GREY : layer.colours[Math.floor((byte / MISSING) * layer.colours.length)];
}

function valueOf(layer, cell) {
  const [low, high] = layer.range, byte = layer.bytes[cell];
  return byte === MISSING ? "–" : (low + ((high - low) * byte) / (MISSING - 1)).toFixed(2);
}

function keyEntry(before, background, after, width = "") {
  const entry = document.createElement("span"), swatch = document.createElement("i");
  Object.assign(swatch.style, { background, width });
  entry.append(before, swatch, after);
  return entry;
}

function draw() {
  const layer = data.layers[menu.value], pen = canvas.getContext("2d");
  pen.clearRect(0, 0, canvas.width, canvas.height);
  points.forEach(([x, y], cell) => {
    pen.fillStyle = colourOf(layer, cell);
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
  });
  if (layer) {
    const [low, high] = layer.range.map((end) => end.toFixed(1));
    const bar = `linear-gradient(to right, ${layer.colours})`;
    key.replaceChildren(keyEntry(low, bar, high, "12em"), layer.meaning);
  } else {
    key.replaceChildren(...data.labels.map((label, code) => keyEntry("", clusterColour(code), label)));
  }
}

canvas.addEventListener("mousemove", (event) => {
  const box = canvas.getBoundingClientRect(), zoom = canvas.width / box.width;
  const x = event.clientX - box.left, y = event.clientY - box.top;
  let cell = -1, closest = 30;
  points.forEach(([px, py], i) => {
    const distance = Math.hypot(px - x * zoom, py - y * zoom);
    if (distance < closest) [cell, closest] = [i, distance];
  });
  hover.hidden = cell < 0;
  if (cell < 0) return;
  const shown = new Set([data.layers[0], data.layers[menu.value] ?? data.layers[0]]);
  const values = [...shown].map((layer) => `${layer.name} ${valueOf(layer, cell)}`);
  hover.textContent = [data.cells[cell], data.labels[data.codes[cell]], ...values].filter(Boolean).join("\n");
  Object.assign(hover.style, { left: `${x + 14}px`, top: `${y + 14}px` });
});
canvas.addEventListener("mouseleave", () => (hover.hidden = true));
menu.addEventListener("change", draw);
draw();
