const LOG_LINES = 8;

function row(cell, texts, className = "") {
  return make("tr", { className }, ...texts.map((text) => make(cell, {}, text)));
}

function barrierTable(events, position) {
  const hasState = (event) => "phase" in event.state;
  const states = new Map(events.filter(hasState).map((event) => [event.barrier, null]));
  for (const event of events.slice(0, position + 1).filter(hasState)) {
    states.set(event.barrier, event.state);
  }
  const rows = [...states].map(([name, state]) => {
    if (!state) return row("td", [name, "not set up", "", "", ""], "muted");
    const arrived = state.count - state.pending;
    const meter = make("progress", { max: state.count, value: arrived });
    const arrivals = make("span", {}, meter, ` ${arrived} of ${state.count}`);
    const passing = `parity ${1 - (state.phase % 2)}`;
    const texts = [name, state.phase, arrivals, state.bytes_pending, passing];
    return row("td", texts, name === events[position].barrier ? "now" : "");
  });
  const headings = ["Barrier", "Phase", "Arrivals", "Bytes due", "A wait passes with"];
  return make("table", { className: "barriers" }, row("th", headings), ...rows);
}

function log(events, position) {
  const first = Math.max(0, Math.min(position - LOG_LINES + 3, events.length - LOG_LINES));
  const rows = events.slice(first, first + LOG_LINES).map(({ who, action }, offset) => {
    const index = first + offset;
    const look = index === position ? "now" : index > position ? "muted" : "";
    return row("td", [index === position ? "▶" : "", index + 1, who, action], look);
  });
  return make("table", { className: "log" }, ...rows);
}

function render({ model, el }) {
  const events = model.get("events");
  const last = events.length - 1;
  const slider = make("input", { type: "range", min: 0, max: last, value: 0, ariaLabel: "Position" });
  const back = make("button", { onclick: () => show(slider.valueAsNumber - 1) }, "Back");
  const step = make("button", { onclick: () => show(slider.valueAsNumber + 1) }, "Step");
  const end = make("button", { onclick: () => show(last) }, "End");
  const status = make("p", { role: "status" });
  const line = make("pre", {});
  const tables = make("div", { className: "tables" });
  const ending = make("div", { className: "ending", innerHTML: model.get("findings") });
  ending.prepend(make("p", {}, make("strong", {}, model.get("ending"))));
  const heading = make("p", { className: "heading muted" }, model.get("heading"));
  slider.oninput = () => show(slider.valueAsNumber);

  function show(position) {
    const event = events[position];
    slider.value = position;
    back.disabled = position === 0;
    step.disabled = end.disabled = position === last;
    ending.hidden = position !== last;
    status.textContent = `Step ${position + 1} of ${last + 1}: ${event.who} ${event.action}.`;
    line.textContent = event.line || " ";
    tables.replaceChildren(barrierTable(events, position), log(events, position));
  }

  const controls = make("div", { className: "controls" }, back, step, end, slider);
  const className = "barrier-stepper";
  el.append(make("div", { className }, heading, controls, status, line, tables, ending));
  show(0);
}
