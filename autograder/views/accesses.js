// A grid of 4-byte words, 32 to a row: lines of global memory, or wavefronts of shared memory.

const COLUMNS = [...Array(32).keys()];
const WORDS_PER_SECTOR = 8;

function options(select, texts) {
  select.replaceChildren(...texts.map((text, value) => make("option", { value }, text)));
}

function labelled(text, control) {
  control.setAttribute("aria-label", text);
  return make("label", {}, `${text} `, control);
}

function row(label, cells) {
  return [make("span", { className: "label" }, label), ...cells];
}

function span(first, last, noun) {
  return first === last ? `${noun} ${first}` : `${noun}s ${first} to ${last}`;
}

function describe(lane, step, shared) {
  const first = step.offsets[lane];
  if (!(first >= 0)) return `Lane ${lane} takes no part.`;
  const last = first + step.width - 1;
  const wavefront = 1 + step.cells.find(([, , lanes]) => lanes.includes(lane))[0];
  const place = shared
    ? `${span((first >> 2) % 32, (last >> 2) % 32, "bank")}, wavefront ${wavefront}`
    : `sector ${Math.floor(first / 32)}`;
  const whole = shared ? " of the CTA's shared memory" : "";
  return `Lane ${lane}: ${span(first, last, "byte")}${whole}, in ${place}.`;
}

function heading(shared) {
  if (shared) {
    return row("bank", COLUMNS.map((bank) => make("span", { className: "heading" }, bank)));
  }
  const sector = (index) => make("span", { className: "heading sector" }, `+${32 * index} bytes`);
  return row("sector at", [0, 1, 2, 3].map(sector));
}

function words(step, shared, choose) {
  const sectorOf = (column) => Math.floor(column / WORDS_PER_SECTOR);
  return [...new Set(step.cells.map(([index]) => index))].flatMap((index) => {
    const here = step.cells.filter((cell) => cell[0] === index);
    const cells = COLUMNS.map((column) => {
      const lanes = here.find((cell) => cell[1] === column)?.[2];
      const fetched = !shared && here.some((cell) => sectorOf(cell[1]) === sectorOf(column));
      const word = make("span", { className: lanes ? "word used" : "word", lanes });
      word.classList.toggle("wasted", fetched && !lanes);
      word.classList.toggle("edge", !shared && column % WORDS_PER_SECTOR === 0);
      if (lanes) {
        word.textContent = lanes.length > 1 ? `×${lanes.length}` : lanes[0];
        word.title = `Lane${lanes.length > 1 ? "s" : ""} ${lanes.join(", ")}`;
        word.onclick = () => choose(lanes[0]);
      }
      return word;
    });
    return row(shared ? `wavefront ${index + 1}` : `byte ${index * 128}`, cells);
  });
}

function render({ model, el }) {
  const accesses = model.get("accesses");
  const [line, warp] = [make("select"), make("select")];
  const turn = make("input", { type: "range", min: 0, value: 0 });
  const count = make("span", { className: "muted" });
  const source = make("code");
  const summary = make("p", { className: "summary" });
  const detail = make("p", { className: "detail", ariaLive: "polite" });
  const key = make("p", { className: "muted" });
  const grid = make("div", { className: "grid" });
  const buttons = COLUMNS.map((lane) =>
    make("button", { ariaLabel: `Lane ${lane}`, onclick: () => choose(lane) }, lane),
  );
  let [access, step, chosen] = [null, null, 0];

  function choose(lane) {
    chosen = lane;
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === lane));
    for (const word of grid.querySelectorAll(".used")) {
      word.classList.toggle("chosen", word.lanes.includes(lane));
    }
    detail.textContent = describe(lane, step, access.shared);
  }

  function draw() {
    const steps = access.steps.filter((each) => each.warp === warp.selectedOptions[0].text);
    turn.max = steps.length - 1;
    turn.disabled = steps.length === 1;
    step = steps[turn.value];
    count.textContent = `${Number(turn.value) + 1} of ${steps.length} shown`;
    summary.textContent = step.summary;
    buttons.forEach((button, lane) => button.classList.toggle("idle", !(step.offsets[lane] >= 0)));
    grid.replaceChildren(...heading(access.shared), ...words(step, access.shared, choose));
    choose(chosen);
  }

  function open() {
    access = accesses[line.value];
    source.textContent = access.source;
    key.textContent =
      "A cell is a 4-byte word. Its number is the lane that uses it; ×2 means two lanes." +
      (access.shared ? "" : " Striped words lie in a touched sector, but no lane uses them.");
    options(warp, [...new Set(access.steps.map((each) => each.warp))]);
    turn.value = 0;
    draw();
  }

  options(line, accesses.map((each) => each.title));
  line.onchange = open;
  warp.onchange = turn.oninput = draw;
  const controls = [labelled("Access", line), labelled("Warp", warp), labelled("Execution", turn)];
  const lanes = make("div", { className: "grid" }, ...row("choose a lane", buttons));
  el.classList.add("access-map");
  el.append(make("div", { className: "controls" }, ...controls, count), source, summary);
  el.append(make("div", { className: "scroll" }, lanes, grid), detail, key);
  open();
}
