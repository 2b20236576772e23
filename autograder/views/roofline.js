// Rate against arithmetic intensity, both on logarithmic axes.

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [680, 340, 64, 664, 14, 296];

function shape(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

// Whole decades around `values`, mapped onto the pixels from `start` to `end`.
function scale(values, start, end) {
  const low = Math.floor(Math.log10(Math.min(...values)));
  const high = Math.ceil(Math.log10(Math.max(...values)));
  const place = (value) => start + ((Math.log10(value) - low) / (high - low)) * (end - start);
  place.ticks = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
  return place;
}

function axes(x, y) {
  const text = (attributes, words) => shape("text", attributes, words);
  const middle = { "text-anchor": "middle" };
  return [
    ...x.ticks.flatMap((tick) => [
      shape("path", { class: "rule", d: `M${x(tick)} ${TOP}V${BOTTOM}` }),
      text({ x: x(tick), y: BOTTOM + 16, ...middle }, figure(tick)),
    ]),
    ...y.ticks.flatMap((tick) => [
      shape("path", { class: "rule", d: `M${LEFT} ${y(tick)}H${RIGHT}` }),
      text({ x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, figure(tick / 1e12)),
    ]),
    text({ x: (LEFT + RIGHT) / 2, y: HEIGHT - 8, ...middle }, "FLOP per byte of HBM traffic"),
    text({ transform: `translate(13 ${(TOP + BOTTOM) / 2}) rotate(-90)`, ...middle }, "TFLOP/s"),
  ];
}

function roof(x, y, peak, bandwidth, kind) {
  const first = Math.max(x.ticks[0], y.ticks[0] / bandwidth);
  const d = `M${x(first)} ${y(first * bandwidth)}L${x(peak / bandwidth)} ${y(peak)}H${RIGHT}`;
  return shape("path", { class: kind, d });
}

function describe(point, bandwidth, factor) {
  const ceiling = (times) => Math.min(point.peak, point.intensity * bandwidth * times);
  const bound = ceiling(1) < point.peak ? "memory-bound" : "compute-bound";
  const supposed = ` With ${figure(factor)} times the bandwidth, its ceiling would be ` +
    `${figure(ceiling(factor) / 1e12)} TFLOP/s.`;
  return (
    `${point.name} is ${bound}: ${figure(point.rate / 1e12)} TFLOP/s at ` +
    `${figure(point.intensity)} FLOP per byte, ${Math.round((100 * point.rate) / ceiling(1))}% ` +
    `of its ceiling of ${figure(ceiling(1) / 1e12)} TFLOP/s.${factor === 1 ? "" : supposed}`
  );
}

function render({ model, el }) {
  const { gpu, bandwidth, points, absent } = model.get("chart");
  const x = scale(
    points.flatMap((p) => [p.intensity / 1.5, p.intensity * 1.5, (4 * p.peak) / bandwidth]),
    LEFT,
    RIGHT,
  );
  const y = scale(points.flatMap((p) => [p.rate / 1.5, p.rate, p.peak * 1.5]), BOTTOM, TOP);
  const svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" });
  svg.ariaLabel = `Roofline of the ${gpu}`;
  const slider = make("input", { type: "range", min: -2, max: 2, step: 0.5, value: 0 });
  slider.ariaLabel = "Bandwidth";
  const reading = make("span");
  const detail = make("p", { className: "detail", ariaLive: "polite" });
  const roofs = shape("g", {});
  let chosen = 0;

  const choose = (index) => () => {
    chosen = index;
    draw();
  };
  const buttons = points.map((point, index) =>
    make("button", { onclick: choose(index) }, `${index + 1}. ${point.name}`),
  );
  const marks = points.map((point, index) => {
    const transform = `translate(${x(point.intensity)} ${y(point.rate)})`;
    const number = shape("text", { y: 4, "text-anchor": "middle" }, index + 1);
    const mark = shape("g", { class: "mark", transform }, shape("circle", { r: 8 }), number);
    mark.onpointerenter = choose(index);
    return mark;
  });

  function draw() {
    const [point, factor] = [points[chosen], 2 ** slider.value];
    const name = `${figure(point.peak / 1e12)} TFLOP/s`;
    roofs.replaceChildren(
      ...(factor === 1 ? [] : [roof(x, y, point.peak, bandwidth * factor, "roof supposed")]),
      roof(x, y, point.peak, bandwidth, "roof"),
      shape("text", { x: RIGHT - 4, y: y(point.peak) + 15, "text-anchor": "end" }, name),
    );
    marks.forEach((mark, index) => mark.classList.toggle("chosen", index === chosen));
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    reading.textContent = `${figure((bandwidth * factor) / 1e12)} TB/s`;
    detail.textContent = describe(point, bandwidth, factor);
  }

  slider.oninput = draw;
  svg.append(...axes(x, y), roofs, ...marks);
  el.classList.add("roofline");
  const missing = absent.length ? ` Not placed yet: ${absent.join(", ")}.` : "";
  const label = make("label", {}, "Bandwidth", slider, reading);
  el.append(
    make("div", { className: "controls" }, ...buttons, label),
    svg,
    detail,
    make("p", { className: "muted" }, `Modelled on ${gpu}.${missing}`),
  );
  draw();
}
