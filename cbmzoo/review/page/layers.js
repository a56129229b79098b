// What lies over the image: the outline and a heat map, with their key and caption beneath it.
import { $, fetchJson, make, percent, fetchImageUrl, show } from "./basics.js";
import { conceptRows } from "./rows.js";
import { current, settings } from "./state.js";

// The map of the diagnosis follows those of the concepts.
const mapButtons = [...conceptRows.map((row) => $(".map", row)), $("#diagnosis-map")];
let map = null, drawn = null;

// Layers come when they are ready, and are dropped if the page has moved on by then.
export async function renderLayers() {
  const { view, image } = current, hasOutline = settings.regions && $("#show-outline").checked;
  // They are drawn again whenever what they show has changed, be it by another tab.
  const wanted = JSON.stringify([view?.key, view?.boxes, image, map, hasOutline]);
  if (wanted === drawn?.wanted) return;
  const drawing = (drawn = { wanted }), isCurrent = () => drawing === drawn, path = `case/${view?.key}`;
  const setCaption = (text, fails = false) =>
    isCurrent() && Object.assign($("#caption"), { textContent: text, className: fails ? "fails" : "" });
  const loadLayer = async (layer, name) => {
    const source = await fetchImageUrl(`${path}/${name}`);
    if (isCurrent()) show(layer, source);
  };
  for (const layer of [$("#heat"), $("#outline")]) show(layer, null);
  mapButtons.forEach((button, n) => (button.ariaPressed = n === map));
  // The image turns grey under a map, so its own colours' legend gives way to the map's key.
  $("#viewer").classList.toggle("with-map", map !== null);
  setCaption("");
  if (!view) return;
  try {
    const { marked } = view.images.find(({ number }) => number === image);
    if (hasOutline && (marked || !settings.blind)) {
      setCaption(marked ? "" : "Blue: the region that the model found itself.");
      await loadLayer($("#outline"), `outline/${image}`);
    }
    if (map === null || !isCurrent()) return;
    const name = settings.concepts[map]?.name.replaceAll("_", " ") ?? "the diagnosis";
    setCaption(`Where the model decides ${name}. Checking this map…`);
    await loadLayer($("#heat"), `heat/${image}/${map}`);
    if (!isCurrent()) return;
    const check = await fetchJson(`${path}/check/${map}`);
    const [moved, atRandom] = [check.moved, check.at_random].map((share) => percent(share, 1).slice(0, -1));
    setCaption(`${check.passes ? "" : "This map fails its check. "}Where the model decides ${name} (${check.answer}). ` +
      `Hiding it moves that by ${moved} points, and hiding at random by ${atRandom}.`, !check.passes);
  } catch (error) {
    setCaption(error.message, true);
  }
}

mapButtons.forEach((button, n) => {
  button.onclick = () => {
    map = map === n ? null : n;
    renderLayers();
  };
});
$("#show-outline").onclick = () => void renderLayers();
$("#heat-key i").style.background = `linear-gradient(to right, ${settings.heat_key}), #555`;
for (const [colour, meaning] of Object.entries(settings.legend)) {
  const swatch = make("i", {});
  swatch.style.background = colour;
  $("#legend").append(swatch, meaning);
}
