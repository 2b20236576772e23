// Times are in microseconds. Each drawing is made anew from the spans that are in view.
const LINE = 18; // pixels
const MOST_LANES = 12;
const NEAR = 4; // pixels within which the pointer finds a span or its edge
const SHORTEST_VIEW = 0.02;

function shape(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const moment = (time) => `${time.toFixed(3)} µs`;
const duration = (time) => (time < 1 ? `${Math.round(time * 1000)} ns` : moment(time));

// An engine's operations overlap, so each takes the first lane that is free.
function placeInLanes(row) {
  const free = [];
  for (const span of row.spans.sort((a, b) => a.start - b.start)) {
    span.lane = row.engine ? free.findIndex((end) => end <= span.start + 1e-6) : 0;
    if (span.lane < 0) span.lane = free.length < MOST_LANES ? free.length : free.indexOf(Math.min(...free));
    free[span.lane] = span.end;
  }
  row.height = Math.max(LINE, 3 * free.length + 4);
  row.pitch = (row.height - 4) / free.length;
}

// The rows from top to bottom. A group's heading is a row with no spans.
function layOut(groups, tick) {
  const rows = [{ name: "µs", spans: [], height: LINE }];
  for (const { title, remark, names, styles, numbers } of groups) {
    const own = names.map(([name, engine]) => ({ name, engine, spans: [] }));
    for (let at = 0, ticks = 0; at < numbers.length; at += 4) {
      const [style, step, length, percent] = numbers.slice(at, at + 4);
      const [row, kind, label, line] = styles[style];
      ticks += step;
      const [start, end] = [ticks * tick, (ticks + length) * tick];
      own[row].spans.push({ row: own[row], kind, label, line, start, end, percent });
    }
    own.forEach(placeInLanes);
    rows.push({ name: title, remark, spans: [], height: LINE + 2 }, ...own);
  }
  rows.reduce((top, row) => (row.top = top) + row.height, 0);
  return rows;
}

function render({ model, el }) {
  const [lines, kinds, length] = ["lines", "kinds", "length"].map((name) => model.get(name));
  const rows = layOut(model.get("groups"), model.get("tick"));
  const height = rows.at(-1).top + rows.at(-1).height;
  let [from, extent, width] = [0, length, 600];
  let [interval, anchor, pointed, litLine] = [null, null, null, null];

  const x = (time) => clamp(((time - from) / extent) * width, -5, width + 5);
  const timeAt = (event) => from + ((event.clientX - canvas.getBoundingClientRect().left) / width) * extent;
  const inView = (row) => row.spans.filter((span) => span.end >= from && span.start <= from + extent);

  function box(span, top = span.row.top + 2 + span.lane * span.row.pitch, tall = span.row.pitch) {
    const [left, wide] = [x(span.start), x(span.end) - x(span.start)];
    const drawn = wide > 4 ? wide - 1 : Math.max(wide, 0.1); // a gap parts neighbours that touch
    return `M${left.toFixed(2)} ${top}h${drawn.toFixed(2)}v${tall}h${-drawn.toFixed(2)}z`;
  }

  function drawRow(row) {
    if (row.remark) return [shape("text", { x: 0, y: row.top + 14 }, row.remark)];
    const paths = new Map();
    for (const span of inView(row)) {
      const key = `${span.kind} ${span.percent < 0 ? 100 : span.percent}`;
      const drawn = span.kind === "wait" ? box(span, row.top + LINE / 2 - 1, 2) : box(span);
      paths.set(key, (paths.get(key) ?? "") + drawn);
    }
    const shapes = [...paths].map(([key, d]) => {
      const [kind, percent] = key.split(" ");
      return shape("path", { class: kind, d, opacity: percent / 100 });
    });
    const track = shape("rect", { class: "track", y: row.top, width, height: row.height - 1 });
    return [shape("g", { "data-row": row.name }, track, ...shapes)];
  }

  function drawAxis() {
    const least = extent / Math.max(width / 90, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => power * factor >= least);
    const marks = [];
    for (let n = Math.ceil(from / step); n * step < from + extent; n++) {
      const [at, label] = [x(n * step), String(Number((n * step).toPrecision(9)))];
      marks.push(shape("path", { class: "tick", d: `M${at} 2v${LINE - 2}` }));
      // Cut off by the edge, 100 would read as 10. A digit is at most 8 pixels wide.
      if (at + 3 + 8 * label.length <= width) marks.push(shape("text", { x: at + 3, y: 13 }, label));
    }
    return marks;
  }

  function drawMarks() {
    const lit = litLine === null ? [] : rows.flatMap(inView).filter((span) => span.line === litLine);
    const under = (span) => box(span, span.row.top + span.row.height - 3, 2);
    marks.replaceChildren(shape("path", { class: "lit", d: lit.map(under).join("") }));
    if (pointed) marks.append(shape("path", { class: "pointed", d: box(pointed) }));
    if (interval) {
      const [left, right] = interval.map(x);
      marks.append(shape("rect", { class: "interval", x: left, y: -1, width: right - left, height: height + 2 }));
    }
    listed.forEach((element, line) => element.classList.toggle("now", line === litLine));
    toInterval.disabled = !interval;
    status.textContent = interval
      ? `${duration(interval[1] - interval[0])}, from ${moment(interval[0])} to ${moment(interval[1])}.`
      : "Drag to measure. Double-click to zoom in. Point at a span for its time and line.";
    status.className = interval ? "" : "muted";
  }

  function show(start, size = extent) {
    extent = clamp(size, Math.min(SHORTEST_VIEW, length), length);
    from = clamp(start, 0, length - extent);
    Object.assign(slider, { max: length - extent, step: extent / 50, disabled: extent === length });
    slider.value = from;
    canvas.replaceChildren(...drawAxis(), ...rows.slice(1).flatMap(drawRow), marks);
    drawMarks();
  }

  function zoom(factor, about = from + extent / 2) {
    const size = clamp(extent / factor, SHORTEST_VIEW, length);
    show(about - ((about - from) * size) / extent, size);
  }

  function rowAt(event) {
    const y = event.clientY - canvas.getBoundingClientRect().top;
    const row = rows.findLast((each) => each.top <= y) ?? rows[0];
    return [row, clamp(Math.floor((y - row.top - 2) / row.pitch), 0, MOST_LANES)];
  }

  function nearest(items, distance) {
    const best = items.reduce((a, b) => (distance(b) < distance(a) ? b : a), items[0]);
    return best !== undefined && distance(best) <= (NEAR * extent) / width ? best : null;
  }

  function edgeAt(event) {
    const time = clamp(timeAt(event), 0, length);
    const edges = inView(rowAt(event)[0]).flatMap((span) => [span.start, span.end]);
    return nearest(edges, (edge) => Math.abs(edge - time)) ?? time;
  }

  function point(event) {
    const [[row, lane], time] = [rowAt(event), timeAt(event)];
    const aside = (span) => (Math.abs(span.lane - lane) * extent) / width / MOST_LANES;
    pointed = nearest(inView(row), (span) => Math.max(span.start - time, time - span.end, 0) + aside(span));
    litLine = pointed?.line ?? null;
    tip.hidden = !pointed;
    if (!pointed) return;
    const { kind, label, start, end, percent } = pointed;
    const what = kinds[kind] === label ? label : `${kinds[kind]}: ${label}`;
    const share = percent < 0 ? "" : `${percent}% of `;
    const times = ` starts at ${moment(start)}, lasts ${share}${duration(end - start)}`;
    tip.replaceChildren(make("div", {}, make("strong", {}, what), times));
    if (litLine !== null) {
      tip.append(sourceLine(lines[litLine]));
      source.scrollTop = listed[litLine].offsetTop - source.clientHeight / 2;
    }
    const frame = root.getBoundingClientRect();
    const above = event.clientY - tip.offsetHeight - 14;
    tip.style.left = `${clamp(event.clientX - frame.left - 40, 0, frame.width - tip.offsetWidth)}px`;
    tip.style.top = `${(event.clientY > innerHeight / 2 ? above : event.clientY + 18) - frame.top}px`;
  }

  function light(line) {
    [litLine, pointed, tip.hidden] = [line, null, true];
    drawMarks();
  }

  const sourceLine = ([where, text], properties = {}) =>
    make("div", properties, make("span", { className: "muted" }, `${where} `), make("code", {}, text));
  const listed = lines.map((line, n) =>
    sourceLine(line, { tabIndex: 0, onfocus: () => light(n), onpointerenter: () => light(n) }),
  );
  const source = make("div", { className: "source", onpointerleave: () => light(null) }, ...listed);
  const tip = make("div", { className: "tip", role: "tooltip", hidden: true });
  const status = make("span", { role: "status" });
  const marks = shape("g", {});
  const canvas = shape("svg", { class: "canvas", role: "img", "aria-label": "Timeline" });
  canvas.style.height = `${height}px`;

  canvas.onpointerdown = (event) => {
    [anchor, interval] = [{ time: edgeAt(event), x: event.clientX }, null];
    canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove(event);
  };
  canvas.onpointermove = (event) => {
    if (anchor && Math.abs(event.clientX - anchor.x) > 2) {
      interval = [anchor.time, edgeAt(event)].sort((a, b) => a - b);
    }
    point(event);
    drawMarks();
  };
  canvas.onlostpointercapture = () => (anchor = null);
  canvas.onpointerleave = () => light(null);
  canvas.ondblclick = (event) => zoom(4, timeAt(event));
  canvas.onwheel = (event) => {
    if (event.ctrlKey) zoom(2 ** (-event.deltaY / 200), timeAt(event));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(from + (event.deltaX / width) * extent);
    else return;
    event.preventDefault();
  };

  const button = (text, onclick) => make("button", { type: "button", onclick }, text);
  const toInterval = button("Zoom to the interval", () => {
    const size = interval[1] - interval[0];
    show(interval[0] - size / 10, size * 1.2);
  });
  const slider = make("input", { type: "range", min: 0, ariaLabel: "Start of the view" });
  slider.oninput = () => show(slider.valueAsNumber);
  const zooms = [button("Zoom in", () => zoom(4)), button("Zoom out", () => zoom(1 / 4)), toInterval];
  const keys = Object.entries(kinds).map(([kind, words]) => {
    const [y, tall] = kind === "wait" ? [4, 2] : [0, 10];
    const swatch = shape("rect", { class: kind, y, width: 18, height: tall });
    return make("span", {}, shape("svg", { class: "key" }, swatch), words);
  });
  const names = rows.map(({ name, remark, height }) => {
    const style = `height:${height}px;line-height:${height}px`;
    return make("div", { className: remark ? "head" : "", title: name, style }, name);
  });
  const root = make(
    "div",
    { className: "timeline" },
    make("div", { className: "bar" }, ...zooms, button("Whole", () => show(0, length)), slider),
    make("div", { className: "bar" }, status),
    make("div", { className: "chart" }, make("div", { className: "names" }, ...names), canvas),
    make("div", { className: "bar" }, ...keys),
    source,
    tip,
  );
  el.append(root);
  show(0);
  new ResizeObserver(() => {
    width = canvas.getBoundingClientRect().width || width;
    show(from);
  }).observe(root);
}
