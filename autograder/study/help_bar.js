// The kernel sends each state of the bar: { question, buttons, panel, html, reset }.
// What it opens lives only on this page, so no save of the notebook or its widgets can hold it.

// The notebook on screen, unsaved edits included. Only its text, as a message is limited in size.
function textOf(notebook) {
  return [...notebook.model.cells].map(({ sharedModel: cell }) => ({
    cell_type: cell.cell_type,
    id: cell.id,
    metadata: cell.metadata,
    source: cell.source,
  }));
}

function startAgain(notebook, sent, { answer, checks, starter, words }) {
  const { cells, sharedModel } = notebook.model;
  if (JSON.stringify(textOf(notebook)) !== JSON.stringify(sent))
    throw new Error("The notebook changed meanwhile, so nothing was reset. Try again.");
  const reports = checks.map((place) => cells.get(place));
  for (const cell of answer === null ? reports : [cells.get(answer), ...reports]) {
    cell.outputs?.clear();
    cell.executionCount = null;
  }
  if (answer === null) sharedModel.insertCell(checks[0], starter);
  else cells.get(answer).sharedModel.setSource(starter.source);
  for (const { outputs } of reports)
    outputs.add({ output_type: "display_data", data: { "text/plain": words }, metadata: {} });
}

function render({ model, el, kernel }) {
  const row = make("div", { className: "row" });
  const message = make("p", { className: "muted", role: "status" });
  const opened = make("div", { className: "opened" });
  const panels = {};
  el.classList.add("help-bar");
  el.append(row, message, opened);

  async function ask(request) {
    const focused = row.contains(document.activeElement);
    for (const button of row.querySelectorAll("button")) button.disabled = true;
    try {
      const notebook = kernel.notebook();
      const cells = request.reads && notebook ? textOf(notebook) : undefined;
      const state = await kernel.ask({ ...request, cells, path: notebook?.path });
      if (state.reset) startAgain(notebook, cells, state.reset);
      show(state, focused);
      if (state.then) await ask(state.then);
    } catch (error) {
      message.textContent = error.message;
      for (const button of row.querySelectorAll("button")) button.disabled = false;
    }
  }

  function show({ question, buttons, words, panel, html }, focused) {
    // The second click of a double click would land on the button that took the first one's place.
    const button = ([label, request]) =>
      make("button", { onclick: (event) => event.detail > 1 || ask(request) }, label);
    const asked = question ? [make("span", { className: "question" }, question)] : [];
    row.replaceChildren(...asked, ...buttons.map(button));
    if (focused) row.querySelector("button")?.focus({ preventScroll: true });
    message.textContent = words ?? "";
    if (!panel) return;
    panels[panel] ??= make("div");
    panels[panel].innerHTML = html;
    opened.prepend(panels[panel]);
    const newest = [...panels[panel].querySelectorAll(".help")].at(-1);
    newest.scrollIntoView({ block: "nearest" });
  }

  opened.onchange = () => {
    const ticked = [...opened.querySelectorAll("input:checked")].map((box) => Number(box.value));
    ask({ do: "mark", ticked });
  };

  kernel.watch((live) => {
    row.replaceChildren(make("span", { className: "muted" }, model.get("advice")));
    if (live) ask({ do: "begin" });
  });
}
