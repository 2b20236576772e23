const HUES = ["sky", "orange", "green", "purple", "yellow", "blue", "vermilion", "grey"];
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

function add(parent, name, className = "", text = "") {
  return parent.appendChild(make(name, { className }, text));
}

// The next filled cell in a direction, or `from` at the edge.
function neighbour(grid, from, [down, right]) {
  const width = grid.columns.length;
  let [row, column] = [Math.floor(from / width) + down, (from % width) + right];
  for (; grid.rows[row] !== undefined && column >= 0 && column < width; row += down, column += right) {
    if (grid.cells[row * width + column]) return row * width + column;
  }
  return from;
}

// Scrolls the grid alone: scrollIntoView would move the notebook too.
function reveal(frame, cell) {
  const [outer, inner] = [frame.getBoundingClientRect(), cell.getBoundingClientRect()];
  if (inner.top < outer.top + 20 || inner.bottom > outer.bottom)
    frame.scrollTop += inner.top - outer.top - outer.height / 2;
  if (inner.left < outer.left || inner.right > outer.right)
    frame.scrollLeft += inner.left - outer.left - outer.width / 2;
}

function drawGrid(parent, grid, choose) {
  const figure = add(parent, "div", "side");
  add(figure, "div", "muted", grid.title);
  const frame = add(figure, "div", "frame");
  Object.assign(frame, { tabIndex: 0, role: "group", ariaLabel: grid.title });
  const sheet = add(frame, "div", "sheet");
  sheet.style.gridTemplateColumns = `max-content repeat(${grid.columns.length}, max-content)`;
  for (const label of ["", ...grid.columns]) add(sheet, "span", "head", label);

  const view = { frame, cursor: 0 };
  const pick = (index) => {
    choose(grid.cells[index][2]);
    view.cursor = index;
    reveal(frame, view.cells[index]);
  };
  view.cells = grid.cells.map((cell, index) => {
    const row = index / grid.columns.length;
    if (Number.isInteger(row)) add(sheet, "span", "stub", grid.rows[row]);
    if (!cell) return add(sheet, "span", "empty");
    const element = add(sheet, "span", "cell", cell[0]);
    element.style.setProperty("--hue", `var(--${HUES.at(cell[1] % HUES.length)})`);
    element.onclick = () => pick(index);
    return element;
  });
  frame.dataset.keys = Object.keys(ARROWS).join(" ");
  frame.onkeydown = (event) => {
    if (!(event.key in ARROWS) || !ownsKey(event)) return;
    event.preventDefault();
    event.stopPropagation();
    pick(neighbour(grid, view.cursor, ARROWS[event.key]));
  };
  return view;
}

function render({ model, el }) {
  const scenes = model.get("scenes");
  const root = add(el, "div", "linked-grids");
  const heading = add(root, "p", "", `${model.get("caption")} `);
  const readout = add(root, "p", "readout");
  readout.role = "status";
  const sides = add(root, "div", "sides");
  let scene, views;
  let current = 0;

  function choose(index) {
    current = index;
    const { text, chosen, related } = scene.choices[index];
    readout.textContent = text;
    for (const lit of sides.querySelectorAll(".chosen, .related")) lit.className = "cell";
    views.forEach((view, side) => {
      for (const cell of related[side]) view.cells[cell].className = "cell related";
      for (const cell of chosen[side]) view.cells[cell].className = "cell chosen";
      view.cursor = chosen[side][0];
      reveal(view.frame, view.cells[view.cursor]);
    });
  }

  function show(index) {
    scene = scenes[index];
    sides.replaceChildren();
    views = scene.grids.map((grid) => drawGrid(sides, grid, choose));
    choose(current);
  }

  if (scenes.length > 1) {
    const menu = add(heading, "select");
    menu.ariaLabel = "Layout";
    for (const { name } of scenes) add(menu, "option", "", name);
    menu.onchange = () => show(menu.selectedIndex);
  }
  show(0);
}
