"use strict";
// The viewer's table and filters. All that is shown is in the address, so each moment has a link.

const FILTERS = ["driver", "mode", "outcome", "reason", "unit", "text"];
const NO_DRIVE = { scene: "", agent: "", step: "" };
const byId = (id) => document.getElementById(id);
const inWords = (name) => name.replaceAll("_", " ");
const counted = (count, unit) => `${count.toLocaleString("en")} ${unit}${count === 1 ? "" : "s"}`;
const latest = { scene: 0 }; // by path: the number of the last request
const errors = {}; // and what was wrong with it
let state = {};
let summary;
let shownRows = [];

const player = new Player(byId("player"), () => remember(player.state));
const chooser = new RowChooser(byId("rows"), (number) => choose(shownRows[number], true));

function remember(changes, isNewView = false) {
  address.write(Object.assign(state, changes), isNewView);
}

/** Returns the server's answer, or null if a later request has overtaken it. Shows its `error`. */
async function ask(path, names = []) {
  const number = (latest[path] = (latest[path] ?? 0) + 1);
  const query = new URLSearchParams(names.map((name) => [name, state[name] ?? ""]));
  const answer = await fetch(`${path}?${query}`).then((response) => response.json())
    .catch(() => ({ error: "The viewer gave no answer. See the terminal in which `milemark view` was started." }));
  if (number !== latest[path]) return null;
  tell(path, answer.error);
  return answer;
}

function tell(path, error) {
  errors[path] = error;
  byId("message").textContent = [...new Set(Object.values(errors))].filter(Boolean).join(" ");
  byId("message").hidden = !byId("message").textContent;
}

function markChosenRow() {
  const place = shownRows.findIndex((row) => row.scene === state.scene && row.agent === state.agent);
  chooser.mark(place);
  byId("rows").rows[place]?.scrollIntoView({ block: "nearest" });
}

/** Shows the drive that `state` names. If it names none, or the load fails, none is shown. */
async function showScene(moment) {
  markChosenRow();
  player.playing = false;
  if (!state.scene) {
    latest.scene++;
    tell("scene", "");
    return player.clear();
  }
  byId("player").ariaBusy = "true"; // the last drive fades until then
  const data = await ask("scene", ["scene", "agent", "mode", "driver"]);
  if (!data) return;
  byId("player").ariaBusy = "false";
  if (data.error) player.clear();
  else player.load(data, state.driver, moment);
}

function choose({ scene, agent }, isNewView, moment) {
  remember({ ...NO_DRIVE, scene, agent }, isNewView);
  return showScene(moment);
}

function tableRow(row) {
  const isScene = "tracks" in row;
  const name = isScene || !row.agent ? row.scene : `${row.scene}/${row.agent}`;
  const below = isScene ? `${counted(row.tracks, "track")}, ${row.failures} failing` : row.below ?? row.tags.map(inWords).join(", ");
  return element("tr", {},
    element("td", {}, name, element("br"), element("small", {}, below)),
    element("td", { title: row.detail ?? "" },
      element("div", { className: row.failed ? "failed" : "" }, row.outcome ?? ""), element("small", {}, row.reason ?? "")),
    element("td", { className: "n" }, row.score?.toFixed(2) ?? ""));
}

function tagButton([tag, count]) {
  const onclick = () => filterBy({ tag: state.tag === tag ? "" : tag });
  const properties = { onclick, name: tag, title: summary.tags[tag] ?? "", ariaPressed: String(state.tag === tag) };
  return element("button", properties, `${inWords(tag).replace("/", ": ")} ${count.toLocaleString("en")}`);
}

async function showTable() {
  const page = await ask("tracks", [...FILTERS, "tag", "page"]);
  if (!page) return;
  const { rows = [], byTag = {}, total = 0, pageRows = 0 } = page;
  shownRows = rows;
  const isClips = state.mode in summary.clips;
  for (const name of ["driver", "outcome", "reason", "unit"]) byId(name).parentElement.hidden = isClips && !page.error;
  byId("unit").disabled = summary.reasons[state.reason]?.unit === "scene";
  byId("unit").value = isClips ? state.unit : page.unit ?? state.unit;
  byId("order").textContent = isClips ? "Drive" : "Worst first";
  byId("score").textContent = isClips ? "" : "Score";
  byId("rows").replaceChildren(...rows.map(tableRow));
  byId("rows").closest(".list").scrollTop = 0;
  const focused = byId("tags").querySelector(":focus")?.name;
  const tags = Object.entries(page.error && state.tag ? { [state.tag]: 0 } : byTag).filter(([tag, count]) => count || tag === state.tag).map(tagButton);
  byId("tags").replaceChildren(...(tags.length && !page.error ? [element("small", {}, page.tagsTitle)] : []), ...tags);
  tags.find((button) => button.name === focused)?.focus();
  const first = (+state.page || 0) * pageRows;
  const range = rows.length ? `${first + 1} to ${first + rows.length} of ` : "";
  byId("count").textContent = page.error ? "" : range + counted(total, page.unit);
  byId("previous").disabled = !first;
  byId("next").disabled = first + pageRows >= total;
  markChosenRow();
}

async function filterBy(changes) {
  const isOtherList = "mode" in changes && [state.mode, changes.mode].some((mode) => mode in summary.clips);
  const isTyping = Boolean(changes.text && state.text);
  remember({ page: "", ...changes, ...(isOtherList && { tag: "", ...NO_DRIVE }) }, !isTyping);
  if ("driver" in changes || "mode" in changes) showScene(byId("player").hidden ? { ...state } : player.state);
  await showTable();
  if (!state.scene && shownRows.length) await choose(shownRows[0], false);
}

function reasonOption([key, { stage, unit, name, words, count }]) {
  return [key, `${stage}: ${counted(count, unit)}, ${name === words ? name : `${name} (${words})`}`];
}

async function openAddress() {
  const modes = { ...summary.modes, ...summary.clips };
  const mode = "log_replay" in modes ? "log_replay" : Object.keys(modes)[0] ?? "";
  state = { driver: summary.drivers[0] ?? "", mode, unit: "track", ...address.read() };
  const options = {
    driver: summary.drivers.map((name) => [name, name]),
    mode: Object.entries(modes),
    outcome: [["", "any"], ["failure", "any failure"], ...Object.entries(summary.outcomes)],
    reason: [["", "any"], ...Object.entries(summary.reasons).map(reasonOption)],
    unit: [["track", "tracks"], ["scene", "scenes"]],
  };
  for (const [name, choices] of Object.entries(options)) {
    const value = state[name] ?? "";
    const isKnown = !value || choices.some(([key]) => key === value);
    setOptions(byId(name), isKnown ? choices : [[value, `${value} (not here)`], ...choices], value);
  }
  byId("text").value = state.text ?? "";
  await Promise.all([showScene({ ...state }), showTable()]);
  if (!state.scene && shownRows.length) await choose(shownRows[0], false, state.mode in summary.clips ? {} : { step: 0 });
}

async function start() {
  summary = await ask("summary");
  if (summary.error) return;
  byId("title").textContent = summary.task ? `${summary.title}, ${summary.task} task` : summary.title;
  for (const name of FILTERS) byId(name).oninput = () => filterBy({ [name]: byId(name).value });
  for (const [id, change] of [["previous", -1], ["next", 1]]) {
    byId(id).onclick = () => filterBy({ page: (+state.page || 0) + change });
  }
  address.follow(openAddress);
  await openAddress();
}

start();
