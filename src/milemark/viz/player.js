"use strict";
// The bird's-eye player of the viewer and the report. It reads what playback.py writes.
// Text from the data is only ever set as text, or drawn on a canvas.

const COLOURS = {
  background: "#fafbfc", driven: "#1f6fd0", fellow: "#7fb0ea", failed: "#d4351c", hit: "#f08c00", hitText: "#b35c00",
  route: "#1f6fd055", ghost: "#1f2328", other: "#1a7f37", third: "#8250df", text: "#1f2328", grid: "#d1d9e0",
};
const OUTLINE = [[-1, -1], [1, -1], [1, 1], [-1, 1]];
const NOSE = [[0.45, -0.65], [0.85, 0], [0.45, 0.65]]; // drawn within the box, to show its front
const [FIRST_VIEW, CLOSE_VIEW] = [64, 30]; // metres across
const LOG = "log";
const ALL = "*"; // beside a clip's first drive: its others

/** Makes an element. Children that are strings become text. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function setOptions(select, options, value) {
  select.replaceChildren(...options.map(([key, label]) => element("option", { value: key }, label)));
  select.value = options.some(([key]) => key === value) ? value : options[0]?.[0];
}

/** The page's address after the #, which holds all that is shown. */
const address = {
  read: () => Object.fromEntries(new URLSearchParams(location.hash.slice(1))),

  /** With `isNewView`, Back returns to the view before. A mere moment takes the last one's place. */
  write(state, isNewView = false) {
    if (window.origin === "null" && location.protocol !== "file:") return; // in MLflow's frame
    const hash = `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value !== ""))}`;
    clearTimeout(this.timer);
    if (isNewView) this.pending?.();
    this.pending = () => {
      this.pending = null;
      history[isNewView ? "pushState" : "replaceState"](null, "", hash);
    };
    if (isNewView) this.pending();
    else this.timer = setTimeout(this.pending, 80); // browsers limit how often it may change
  },

  /** Calls `open` on Back, on Forward, and when the address is edited. */
  follow(open) {
    window.addEventListener("popstate", () => {
      clearTimeout(this.timer);
      this.pending = null;
      open();
    });
  },
};

/** Lets the mouse or the keyboard choose a table's row. Tab stops at one row, and arrows move. */
class RowChooser {
  constructor(body, choose) {
    this.body = body;
    body.addEventListener("click", ({ target }) => target.closest("tr") && choose(target.closest("tr").sectionRowIndex));
    body.addEventListener("keydown", (event) => {
      const at = event.target.sectionRowIndex;
      const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: body.rows.length - 1 }[event.key];
      if (event.altKey || event.metaKey) return; // Alt and an arrow are the browser's
      if (event.key === "Enter" || event.key === " ") choose(at);
      else if (to === undefined) return;
      event.preventDefault();
      body.rows[to]?.focus();
    });
    body.addEventListener("focusin", ({ target }) => this.#stopAt(target.sectionRowIndex));
  }

  #stopAt(place) {
    [...this.body.rows].forEach((row, own) => (row.tabIndex = own === place ? 0 : -1));
  }

  /** Marks the row that is shown; none for -1. */
  mark(place) {
    [...this.body.rows].forEach((row, own) => (row.ariaCurrent = String(own === place)));
    this.#stopAt(Math.max(place, 0));
  }
}

function fromChanges(changes) {
  let sum = 0;
  return changes.map((change) => (sum += change) / 100);
}

function toPath2D(lines) {
  const shape = new Path2D();
  for (const line of lines) {
    const [xs, ys] = line.map(fromChanges);
    xs.forEach((x, i) => (i ? shape.lineTo(x + 1e-3, ys[i]) : shape.moveTo(x, ys[i])));
  }
  return shape;
}

class Track {
  constructor(path) {
    this.valid = [...path.valid].map((flag) => flag === "1");
    [this.x, this.y] = path.xy.map(fromChanges);
    this.heading = fromChanges(path.heading);
    this.speed = fromChanges(path.speed);
  }

  /** The pose at a time in steps. Where the agent is absent, it is the last that it had. */
  at(time) {
    const step = Math.floor(time);
    const next = this.valid[step] && this.valid[step + 1] ? step + 1 : step;
    const mix = (values) => values[step] + (values[next] - values[step]) * (time - step);
    return { present: this.valid[step], x: mix(this.x), y: mix(this.y), heading: mix(this.heading), speed: this.speed[step] };
  }
}

/** One driver's world, or the log. */
class Drive {
  constructor(data, logs, drive) {
    Object.assign(this, drive ?? { driver: LOG, start: 0, end: data.steps - 1, episodes: [] });
    const moved = Object.entries(drive?.paths ?? {}).map(([agent, path]) => [agent, new Track(path)]);
    this.tracks = { ...logs, ...Object.fromEntries(moved) };
    this.own = this.episodes.find((episode) => episode.agent === data.focus);
    this.actions = this.own?.actions?.map(fromChanges);
    this.edge = this.own?.edge && toPath2D([this.own.edge]);
    const { failed, step, hit, contact, causes = [] } = this.own ?? {};
    this.causes = causes;
    this.contact = contact ?? (hit == null ? null : { agent: hit, step }); // its first, even if that is not its outcome
    this.moment = failed ? step : causes.find((cause) => cause.decisive)?.step ?? null; // at which playing pauses
  }
}

/** Sizes a canvas to its box, and returns its context in CSS pixels. */
function prepared(canvas) {
  const ratio = window.devicePixelRatio;
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * ratio, height * ratio];
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  context.lineCap = context.lineJoin = "round";
  context.font = "11px system-ui, sans-serif";
  return { context, width, height };
}

function stroke(context, shape, colour, width, dashes = []) {
  Object.assign(context, { strokeStyle: colour, lineWidth: width });
  context.setLineDash(dashes);
  context.stroke(shape);
}

function boxOf(pose, size, outline = OUTLINE) {
  const [length, width] = size.map((metres) => Math.max(metres, 0.6) / 2);
  const [cos, sin] = [Math.cos(pose.heading), Math.sin(pose.heading)];
  const shape = new Path2D();
  for (const [along, left] of outline) {
    const [dx, dy] = [along * length, left * width];
    shape.lineTo(pose.x + dx * cos - dy * sin, pose.y + dx * sin + dy * cos);
  }
  shape.closePath();
  return shape;
}

function turned(x, y, angle) {
  return [x * Math.cos(angle) - y * Math.sin(angle), x * Math.sin(angle) + y * Math.cos(angle)];
}

function discOf(x, y, radius) {
  const shape = new Path2D();
  shape.arc(x, y, radius, 0, 2 * Math.PI);
  return shape;
}

function trailOf(track, until) {
  const shape = new Path2D();
  track.valid.forEach((valid, step) => valid && step <= until && shape.lineTo(track.x[step], track.y[step]));
  return shape;
}

class Player {
  /** `onChange` is called when the user has changed what `state` gives. */
  constructor(root, onChange = () => {}) {
    this.root = root;
    this.onChange = onChange;
    this.playing = false;
    this.panels = [0, 1, 2].map(() => {
      const [canvas, caption] = [element("canvas"), element("div", { className: "caption" })];
      const tip = element("div", { className: "tip", hidden: true });
      const stage = element("div", { className: "stage" }, canvas, tip);
      const panel = { canvas, caption, tip, root: element("div", { className: "panel" }, caption, stage) };
      this.#listenTo(panel);
      return panel;
    });
    this.causes = element("ul", { className: "causes" });
    this.figures = element("div", { className: "figures" });
    const point = (step) => {
      this.pointedStep = step;
      this.draw();
    };
    this.traces = element("canvas", {
      onclick: (event) => this.#stepAt(event) != null && this.seek(this.#stepAt(event)),
      onpointermove: (event) => point(this.#stepAt(event)),
      onpointerleave: () => point(null),
    });
    root.classList.add("player");
    root.append(
      element("div", { className: "panels" }, ...this.panels.map((panel) => panel.root)),
      ...this.#controls(),
      this.causes,
      this.figures,
      element("div", { className: "traces" }, this.traces),
    );
    new ResizeObserver(() => this.draw()).observe(root);
  }

  #controls() {
    const button = (text, onclick, more) => element("button", { onclick, ...more }, text);
    const redraw = () => this.#changed();
    this.playButton = button("Play", () => (this.playing ? this.seek(Math.round(this.time)) : this.play()), { className: "play" });
    this.scrubber = element("input", { type: "range", min: 0, ariaLabel: "Step", oninput: () => this.seek(+this.scrubber.value) });
    this.clock = element("output");
    this.faultButton = button("", () => this.seek(this.drives[0].moment));
    this.beside = element("select", { onchange: redraw });
    this.switches = {};
    const switches = [["labels", "Ids and speeds", false], ["ghost", "Log as a ghost", true], ["follow", "Follow", true]];
    const labels = switches.map(([name, text, checked]) => {
      this.switches[name] = element("input", { type: "checkbox", checked, onchange: redraw });
      return element("label", {}, this.switches[name], text);
    });
    return [
      element("div", { className: "row" }, this.playButton, this.scrubber, this.clock, this.faultButton),
      element("div", { className: "row" },
        element("label", {}, "Beside it ", this.beside), ...labels,
        button("\u2212", () => this.#zoom(1.5), { ariaLabel: "Zoom out" }),
        button("+", () => this.#zoom(1 / 1.5), { ariaLabel: "Zoom in" })),
    ];
  }

  #listenTo(panel) {
    const { canvas } = panel;
    Object.assign(canvas, { tabIndex: 0, role: "img", ariaLabel: "The scene from above. Arrow keys move the view." });
    const pan = (right, down) => {
      const metres = this.metres / Math.min(canvas.clientWidth, canvas.clientHeight);
      this.switches.follow.checked = false;
      const [dx, dy] = turned(right * metres, -down * metres, -this.turn);
      this.centre = { x: this.centre.x + dx, y: this.centre.y + dy };
    };
    canvas.addEventListener("wheel", (event) => {
      const pageScrolls = document.documentElement.scrollHeight > window.innerHeight;
      if (pageScrolls && !event.ctrlKey && document.activeElement !== canvas) return;
      event.preventDefault();
      this.#zoom(Math.exp(event.deltaY / 500));
    }, { passive: false });
    canvas.addEventListener("keydown", (event) => {
      const way = { ArrowLeft: [-40, 0], ArrowRight: [40, 0], ArrowUp: [0, -40], ArrowDown: [0, 40] }[event.key];
      if (!way || event.altKey || event.metaKey) return;
      event.preventDefault();
      pan(...way);
      this.draw();
    });
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = (event) => {
      const isDragged = canvas.hasPointerCapture(event.pointerId) && (event.movementX || event.movementY);
      if (isDragged) pan(-event.movementX, -event.movementY);
      panel.pointer = [event.offsetX, event.offsetY];
      this.draw();
    };
    canvas.onpointerleave = () => {
      panel.pointer = null;
      this.draw();
    };
  }

  #zoom(factor) {
    this.metres = Math.min(Math.max(this.metres * factor, 8), 5000);
    this.#changed();
  }

  #changed() {
    this.draw();
    this.onChange();
  }

  /** The moment that is shown, for a link. `load` takes it back. */
  get state() {
    return { step: this.playing ? "" : Math.round(this.time), beside: this.beside.value, zoom: Math.round(this.metres) };
  }

  /** Shows nothing, as after a load has failed. */
  clear() {
    this.playing = false;
    this.root.hidden = true;
  }

  /** Shows a scene as `driver` drove it. Without a `step` it starts to play; "failure" is its failure's. */
  load(data, driver, state = {}) {
    let { step = "", beside = this.beside.value, zoom } = state;
    const wasTogether = [...this.beside.options].some((option) => option.value === ALL);
    this.data = data;
    this.root.hidden = false;
    this.layers = data.layers.map((layer) => ({ ...layer, shape: toPath2D(layer.lines) }));
    this.route = data.route && toPath2D([data.route]);
    this.logs = Object.fromEntries(Object.entries(data.agents).map(([agent, own]) => [agent, new Track(own.path)]));
    const all = [...data.drives, ...(data.isClip ? [] : [null])].map((drive) => new Drive(data, this.logs, drive));
    const first = data.isClip ? all[0] : all.find((drive) => drive.driver === driver) ?? all.at(-1);
    this.drives = [first, ...all.filter((drive) => drive !== first)];
    const others = this.drives.slice(1).map((drive) => [drive.driver, drive.driver]);
    const together = data.isClip && others.length > 1 ? [[ALL, others.map(([name]) => name).join(" and ")]] : [];
    if (together.length && !wasTogether) beside = state.beside || ALL;
    setOptions(this.beside, [["", "nothing"], ...others, ...together], beside);
    const absent = new Set([data.isClip ? "" : driver, state.beside].filter((name) => name && name !== ALL && !all.some((drive) => drive.driver === name)));
    this.notes = [...absent].map((name) => `There is no drive of this track by ${name}.`);
    this.beside.parentElement.hidden = !others.length;
    this.switches.ghost.parentElement.hidden = Boolean(data.isClip);
    const someLine = data.layers.flatMap((layer) => layer.lines)[0] ?? [[0], [0]];
    this.centre = Object.values(this.logs)[0]?.at(0) ?? { x: someLine[0][0] / 100, y: someLine[1][0] / 100 };
    this.metres = together.length ? CLOSE_VIEW : FIRST_VIEW;
    if (data.focus == null && data.isClip) this.#takeInEveryone();
    if (+zoom > 0) this.metres = +zoom;
    // Three panels are tall and narrow, so the map is turned until the agent drives up them.
    this.turn = together.length ? Math.PI / 2 - first.tracks[data.focus].heading[first.own.step] : 0;
    this.switches.follow.checked = true;
    this.scrubber.max = data.steps - 1;
    this.faultButton.hidden = first.moment == null;
    this.faultButton.textContent = first.contact?.step === first.moment ? "Go to the contact" : "Go to the failure";
    this.time = first.start;
    if (step === "failure") step = first.moment ?? first.start;
    if (step === "" || !Number.isFinite(+step)) this.play();
    else this.seek(+step);
  }

  #takeInEveryone() {
    const ranges = ["x", "y"].map((axis) => {
      const values = Object.values(this.logs).map((track) => track[axis][0]);
      return [Math.min(...values), Math.max(...values)];
    });
    const [x, y] = ranges.map(([low, high]) => (low + high) / 2);
    this.centre = { x, y };
    this.metres = Math.max(FIRST_VIEW, ...ranges.map(([low, high]) => 1.1 * (high - low)));
  }

  seek(step) {
    this.playing = false;
    this.time = Math.min(Math.max(step, 0), this.data.steps - 1);
    this.#changed();
  }

  /** Plays in real time to the end, and pauses at a failure on the way. */
  play() {
    const { moment, start } = this.drives[0];
    const end = Math.max(...this.#shown().map((drive) => drive.end));
    const from = this.time >= end ? start : this.time;
    const stop = moment != null && from < moment ? moment : end;
    const began = (this.playing = performance.now());
    const frame = () => {
      if (this.playing !== began) return;
      this.time = from + (performance.now() - began) / 1000 / this.data.dt;
      if (this.time >= stop) return this.seek(stop);
      this.draw();
      requestAnimationFrame(frame);
    };
    frame();
    this.onChange();
  }

  #shown() {
    return this.drives.filter((drive, number) => !number || [drive.driver, ALL].includes(this.beside.value));
  }

  draw() {
    if (!this.data || !this.root.clientWidth) return;
    const shown = this.#shown();
    this.playButton.textContent = this.playing ? "Pause" : "Play";
    this.scrubber.value = this.time;
    this.clock.value = `${this.#seconds(Math.floor(this.time))}, step ${Math.floor(this.time)}`;
    this.panels.forEach((panel, number) => (panel.root.hidden = !shown[number]));
    shown.forEach((drive, number) => this.#caption(this.panels[number].caption, drive));
    this.#listCauses(shown);
    this.#drawTraces(shown); // before the panels, whose height is what the figures leave
    shown.forEach((drive, number) => this.#drawWorld(this.panels[number], drive));
  }

  #seconds(step) {
    return `${(step * this.data.dt).toFixed(1)} s`;
  }

  /** Lists why each shown drive failed or lost score, with a button for each moment. */
  #listCauses(shown) {
    if (this.listed?.length === shown.length && shown.every((drive, number) => drive === this.listed[number])) return;
    this.listed = shown;
    const items = shown.flatMap((drive) => drive.causes.map(({ text, step, decisive }) => element("li", {},
      element("span", { className: decisive ? "failed" : "" }, shown.length > 1 ? `${drive.driver}: ${text}` : text),
      ...(step == null ? [] : [" ", element("button", { onclick: () => this.seek(step) }, `at ${this.#seconds(step)}`)]))));
    this.causes.replaceChildren(...this.notes.map((note) => element("li", { className: "note" }, note)), ...items);
  }

  #name(agent) {
    const { kind, id } = this.data.agents[agent];
    return id === `added-${kind}` ? `the added ${kind}` : `${kind} ${id}`;
  }

  #caption(caption, drive) {
    if (caption.drive === drive) return;
    caption.drive = drive;
    const { own } = drive;
    const { focus, scene } = this.data;
    let words = "as logged";
    if (own) {
      words = own.hit == null ? own.words : `${own.words} with ${this.#name(own.hit)}`;
      if (own.failed) words += ` at ${this.#seconds(own.step)}`;
      if (own.fault) words += `; ${own.fault}`;
      if (!own.failed && own.score === 0) words += ", but it scores 0";
    }
    const marks = Object.entries(drive.marks ?? {}).map(([name, step]) => `${name} at ${this.#seconds(step)}`);
    let who = focus == null ? scene : `${this.#name(focus)} in ${scene}`;
    if (this.data.isClip && this.drives.length > 1) who = marks.join(", ") || "the scene without the edit";
    caption.replaceChildren(
      element("b", {}, `${drive.driver}: `), element("span", { className: own?.failed ? "failed" : "" }, words),
      element("br"), element("small", {}, own?.score != null ? `${who}; score ${own.score.toFixed(2)}` : who));
  }

  #colourOf(agent, drive, time) {
    const episode = drive.episodes.find((own) => own.agent === agent);
    if (episode?.failed && time >= episode.step) return COLOURS.failed;
    if (agent === this.data.focus) return COLOURS.driven;
    if (agent === drive.contact?.agent || agent === this.data.other) return COLOURS.hit;
    if (this.data.isClip && this.data.focus == null) return COLOURS.driven;
    return episode ? COLOURS.fellow : this.data.agents[agent].colour;
  }

  #drawWorld({ canvas, tip, pointer }, drive) {
    const { context, width, height } = prepared(canvas);
    const { agents, focus, other, lights, lightColours } = this.data;
    const hasGhosts = this.switches.ghost.checked && !this.data.isClip;
    const time = Math.min(this.time, drive.end);
    const follows = this.switches.follow.checked && focus != null;
    const followed = this.turn ? this.drives[0] : drive; // a clip's panels show the same place
    const centre = follows ? followed.tracks[focus].at(Math.min(time, followed.end)) : this.centre;
    if (drive === this.drives[0]) this.centre = centre;
    const scale = Math.min(width, height) / this.metres;
    const fill = (shape, colour) => {
      context.fillStyle = colour;
      context.fill(shape);
    };
    context.fillStyle = COLOURS.background;
    context.fillRect(0, 0, width, height);
    context.save();
    context.transform(scale, 0, 0, -scale, width / 2, height / 2);
    context.rotate(this.turn);
    context.translate(-centre.x, -centre.y);
    const seen = (pose) => turned(pose.x - centre.x, pose.y - centre.y, this.turn);
    for (const layer of this.layers) stroke(context, layer.shape, layer.colour, Math.max(layer.width * 0.8, 0.7 / scale));
    stroke(context, this.layers[0].shape, "#fff", 1 / scale, [4 / scale, 6 / scale]); // the lanes' centres
    if (drive.edge) stroke(context, drive.edge, COLOURS.hit, 0.4);
    if (this.route) stroke(context, this.route, COLOURS.route, 0.9);
    if (focus != null) {
      const log = this.logs[focus];
      if (drive.own && !this.route && !this.data.isClip) stroke(context, discOf(log.x.at(-1), log.y.at(-1), 2), COLOURS.route, 0.4);
      if (hasGhosts) stroke(context, trailOf(log, Infinity), COLOURS.ghost, 1 / scale, [2 / scale, 4 / scale]);
      stroke(context, trailOf(drive.tracks[focus], time), COLOURS.driven, 2 / scale);
    }
    if (other in agents) stroke(context, trailOf(drive.tracks[other], time), COLOURS.hit, 2 / scale);
    const alarm = drive.marks?.alarm;
    for (const agent of alarm <= time ? [focus, other] : []) { // where both were when the alarm began
      stroke(context, boxOf(drive.tracks[agent].at(alarm), agents[agent].size), agent === focus ? COLOURS.driven : COLOURS.hit, 1 / scale, [3 / scale, 3 / scale]);
    }
    for (const light of lights) fill(discOf(...light.xy, 0.7), lightColours[light.states[Math.floor(time)]]);

    const labels = [];
    const speedOf = (pose) => `${pose.speed.toFixed(1)} m/s`;
    tip.hidden = true;
    for (const [key, { size, id }] of Object.entries(agents)) {
      const agent = +key;
      const pose = drive.tracks[agent].at(time);
      const logged = this.logs[agent].at(time);
      if (hasGhosts && drive.tracks[agent] !== this.logs[agent] && logged.present) {
        stroke(context, boxOf(logged, size), agent === focus ? COLOURS.ghost : "#8c959f", 1 / scale, [3 / scale, 3 / scale]);
      }
      const hasFailed = agent === focus && drive.own?.failed && time >= drive.own.step;
      if (!pose.present && !hasFailed) continue;
      context.globalAlpha = 0.88;
      fill(boxOf(pose, size), this.#colourOf(agent, drive, time));
      fill(boxOf(pose, size, NOSE), "#ffffffb0");
      context.globalAlpha = 1;
      if (pointer && context.isPointInPath(boxOf(pose, size), ...pointer.map((pixels) => pixels * window.devicePixelRatio))) {
        Object.assign(tip, { hidden: false, textContent: `${this.#name(agent)}: ${speedOf(pose)}` });
        Object.assign(tip.style, { left: `${pointer[0]}px`, top: `${pointer[1]}px` });
      }
      if (agent === drive.contact?.agent) {
        const text = `${time < drive.contact.step ? "will meet" : "met"} ${this.#name(agent)}, ${speedOf(pose)}`;
        const lift = (Math.max(size[0], 2) / 2) * scale + 10; // clear of its box, on the side away from the driver
        labels.push([pose, text, seen(pose)[1] < 0 ? lift : -lift]);
      } else if (this.switches.labels.checked) {
        labels.push([pose, `${id}: ${speedOf(pose)}`, 0]);
      }
    }
    context.restore();
    Object.assign(context, { textAlign: "center", fillStyle: COLOURS.text, strokeStyle: "#fff", lineWidth: 3 });
    for (const [pose, text, down] of labels) {
      const [right, up] = seen(pose);
      const place = [width / 2 + right * scale, height / 2 - up * scale + 4 + down];
      context.strokeText(text, ...place);
      context.fillText(text, ...place);
    }
    const bar = 10 ** Math.floor(Math.log10(this.metres / 3));
    context.fillRect(12, height - 12, bar * scale, 2);
    context.fillText(`${bar} m`, 12 + (bar * scale) / 2, height - 17);
  }

  /** Returns each chart's title, range and series. A series has a value, or none, at each step. */
  #charts(shown) {
    const { focus, other, isClip } = this.data;
    const colours = [COLOURS.driven, COLOURS.other, COLOURS.third];
    const speeds = (track, end) => track.speed.map((speed, step) => (track.valid[step] && step <= end ? speed : null));
    const speed = shown.map((drive, k) => ({ name: drive.driver, colour: colours[k], values: speeds(drive.tracks[focus], drive.end) }));
    if (!isClip && !shown.some((drive) => drive.driver === LOG)) {
      speed.push({ name: LOG, colour: COLOURS.ghost, dashes: [2, 3], values: speeds(this.logs[focus], Infinity) });
    }
    const met = other ?? shown[0].contact?.agent;
    if (met != null) speed.push({ name: this.#name(met), colour: COLOURS.hitText, dashes: [2, 3], values: speeds(shown[0].tracks[met], shown[0].end) });
    const all = speed.flatMap(({ values }) => values);
    const actions = (which) => shown.flatMap(({ driver, actions, start, repeat, own }, k) => {
      const at = (step) => (step >= start && step <= own.last ? actions[which][Math.floor((Math.min(step, own.last - 1) - start) / repeat)] : null);
      return actions ? [{ name: driver, colour: colours[k], values: speed[0].values.map((_, step) => at(step)) }] : [];
    });
    return [
      { title: "Speed, m/s", digits: 1, low: Math.floor(Math.min(0, ...all) + 0.1), high: Math.ceil(Math.max(1, ...all)), series: speed },
      { title: "Acceleration action", digits: 2, low: -1, high: 1, series: actions(0) },
      { title: "Steering action, left positive", digits: 2, low: -1, high: 1, series: actions(1) },
    ].filter(({ series }) => series.length);
  }

  /** Draws the charts, and gives their figures at the pointer, or else at the moment shown. */
  #drawTraces(shown) {
    const { focus, steps } = this.data;
    const charts = focus == null ? [] : this.#charts(shown);
    const cursor = this.pointedStep ?? Math.floor(this.time);
    this.traces.parentElement.hidden = !charts.length;
    this.figures.replaceChildren(...charts.map(({ title, digits, series }) => element("div", {},
      element("small", {}, `${title}, at ${this.#seconds(cursor)}`), element("br"),
      ...series.flatMap(({ name, colour, values }) => {
        const figure = element("span", {}, `${name} `, element("b", {}, values[cursor]?.toFixed(digits) ?? "\u2013"));
        figure.style.color = colour;
        return [figure, " "];
      }))));
    const { context, width, height } = prepared(this.traces);
    const share = width / charts.length;
    this.traceBoxes = charts.map((_, number) => [number * share + 22, share - 34]);
    charts.forEach(({ low, high, series }, number) => {
      const [left, wide] = this.traceBoxes[number];
      const [top, bottom] = [6, height - 16];
      const across = (step) => left + (step / Math.max(steps - 1, 1)) * wide;
      const lineOf = (points) => {
        const shape = new Path2D();
        for (const [step, value] of points) if (value != null) shape.lineTo(across(step), bottom - ((value - low) / (high - low)) * (bottom - top));
        return shape;
      };
      const mark = (step, colour) => stroke(context, lineOf([[step, low], [step, high]]), colour, 1);
      const write = (text, x, y, textAlign) => Object.assign(context, { textAlign, fillStyle: "#59636e" }).fillText(text, x, y);
      for (const level of [low, 0, high]) stroke(context, lineOf([[0, level], [steps - 1, level]]), COLOURS.grid, 1);
      if (shown[0].moment != null) mark(shown[0].moment, COLOURS.failed);
      for (const [name, step] of Object.entries(Object.assign({}, ...shown.map((drive) => drive.marks)))) {
        mark(step, COLOURS.hit);
        write(name, across(step) + 3, bottom - 3, "left");
      }
      for (const { values, colour, dashes } of series.toReversed()) stroke(context, lineOf(values.entries()), colour, 1.5, dashes);
      mark(this.pointedStep ?? this.time, COLOURS.text);
      write(high, left - 4, top + 4, "right");
      write(low, left - 4, bottom + 3, "right");
      write(this.#seconds(steps - 1), left + wide, height - 3, "right");
    });
  }

  /** Returns the step under the pointer in the charts, or null between them. */
  #stepAt({ offsetX }) {
    const box = this.traceBoxes?.find(([left, wide]) => offsetX >= left && offsetX <= left + wide);
    return box ? Math.round(((offsetX - box[0]) / box[1]) * (this.data.steps - 1)) : null;
  }
}
