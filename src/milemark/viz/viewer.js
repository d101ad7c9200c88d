"use strict";
// The viewer's table and filters. All that is shown is in the address, so each moment has a link.

const FILTERS = ["driver", "mode", "outcome", "reason", "unit", "text"];
const byId = (id) => document.getElementById(id);
const inWords = (name) => name.replaceAll("_", " ");
const latest = {}; // the number of the last request to each path
let state = {};
let summary;
let shownRows = [];

const player = new Player(byId("player"), () => remember(player.state));

let pendingAddress;
function remember(changes) {
  Object.assign(state, changes);
  clearTimeout(pendingAddress); // browsers limit how often the address may change
  pendingAddress = setTimeout(() => {
    const entries = Object.entries(state).filter(([, value]) => value !== "");
    history.replaceState(null, "", `#${new URLSearchParams(entries)}`);
  }, 80);
}

function tell(message) {
  byId("message").hidden = !message;
  byId("message").textContent = message;
}

/** Returns the server's answer, or null if it is an error or a later request has overtaken it. */
async function ask(path, names = []) {
  const number = (latest[path] = (latest[path] ?? 0) + 1);
  const query = new URLSearchParams(names.map((name) => [name, state[name] ?? ""]));
  const answer = await fetch(`${path}?${query}`).then((response) => response.json())
    .catch(() => ({ error: "The viewer does not answer. Is `milemark view` still running?" }));
  if (number !== latest[path]) return null;
  tell(answer.error ?? "");
  return answer.error ? null : answer;
}

function markChosenRow() {
  shownRows.forEach((row, number) => {
    byId("rows").children[number].ariaCurrent = String(row.scene === state.scene && row.agent === state.agent);
  });
}

async function showScene(moment) {
  markChosenRow();
  const data = await ask("scene", ["scene", "agent", "mode"]);
  if (!data) return;
  byId("player").hidden = false;
  player.load(data, state.driver, moment);
}

function choose({ scene, agent }, moment) {
  remember({ scene, agent });
  return showScene(moment);
}

function tableRow(row) {
  const isScene = "tracks" in row;
  const name = isScene || !row.agent ? row.scene : `${row.scene}/${row.agent}`;
  const below = isScene ? `tracks: ${row.tracks}, failing: ${row.failures}` : row.below ?? row.tags.map(inWords).join(", ");
  const outcome = element("td", { title: row.detail ?? "" }, element("div", { className: row.failed ? "failed" : "" }, row.outcome ?? ""));
  if (row.reason && row.reason !== "no_log") outcome.append(element("small", {}, summary.reasons[row.reason].words));
  const events = { onclick: () => choose(row), onkeydown: (event) => event.key === "Enter" && choose(row) };
  return element("tr", { tabIndex: 0, ...events },
    element("td", {}, name, element("br"), element("small", {}, below)),
    outcome, element("td", { className: "n" }, row.score?.toFixed(2) ?? ""));
}

function tagButton(tag, count) {
  const onclick = () => filterBy({ tag: state.tag === tag ? "" : tag });
  const properties = { onclick, title: summary.tags[tag] ?? "", ariaPressed: String(state.tag === tag) };
  return element("button", properties, `${inWords(tag).replace("/", ": ")} ${count.toLocaleString("en")}`);
}

async function showTable() {
  const page = await ask("tracks", [...FILTERS, "tag", "page"]);
  if (!page) return;
  shownRows = page.rows;
  const isClips = state.mode in summary.clips;
  for (const name of ["driver", "outcome", "reason", "unit"]) byId(name).parentElement.hidden = isClips;
  byId("order").textContent = isClips ? "Drive" : "Worst first";
  byId("score").textContent = isClips ? "" : "Score";
  byId("rows").replaceChildren(...page.rows.map(tableRow));
  byId("rows").closest(".list").scrollTop = 0;
  byId("tags").replaceChildren(...Object.entries(page.byTag).map(([tag, count]) => tagButton(tag, count)));
  const first = (+state.page || 0) * page.pageRows;
  const range = page.rows.length ? `${first + 1} to ${first + page.rows.length} of ` : "";
  byId("count").textContent = `${range}${page.total.toLocaleString("en")} ${isClips ? "drive" : state.unit}s`;
  byId("previous").disabled = !first;
  byId("next").disabled = first + page.pageRows >= page.total;
  markChosenRow();
}

async function filterBy(changes) {
  const isOtherList = "mode" in changes && [state.mode, changes.mode].some((mode) => mode in summary.clips);
  remember({ page: "", ...changes, ...(isOtherList && { tag: "", scene: "", agent: "" }) });
  if (state.scene && ("driver" in changes || "mode" in changes)) showScene(player.state);
  await showTable();
  if (!isOtherList) return;
  byId("player").hidden = true;
  if (shownRows.length) await choose(shownRows[0]);
}

async function openAddress() {
  state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const reasons = Object.entries(summary.reasons).sort((a, b) => b[1].count - a[1].count);
  const options = {
    driver: summary.drivers.map((name) => [name, name]),
    mode: Object.entries({ ...summary.modes, ...summary.clips }),
    outcome: [["", "any"], ["failure", "any failure"], ...Object.entries(summary.outcomes)],
    reason: [["", "any"], ...reasons.map(([name, own]) => [name, `${own.words} (${own.count.toLocaleString("en")})`])],
    unit: [["track", "tracks"], ["scene", "scenes"]],
  };
  state.mode ??= "log_replay";
  for (const [name, choices] of Object.entries(options)) {
    setOptions(byId(name), choices, state[name]);
    state[name] = byId(name).value;
  }
  byId("text").value = state.text ?? "";
  await showTable();
  if (state.scene) await showScene({ ...state });
  else if (shownRows.length) await choose(shownRows[0], state.mode in summary.clips ? {} : { step: 0 });
}

async function start() {
  summary = await ask("summary");
  if (!summary) return;
  byId("title").textContent = summary.task ? `${summary.title}, ${summary.task} task` : summary.title;
  for (const name of FILTERS) byId(name).oninput = () => filterBy({ [name]: byId(name).value });
  for (const [id, change] of [["previous", -1], ["next", 1]]) {
    byId(id).onclick = () => filterBy({ page: (+state.page || 0) + change });
  }
  window.onhashchange = openAddress;
  await openAddress();
}

start();
