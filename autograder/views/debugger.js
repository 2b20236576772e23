// Python draws all of it. The page sends the action and the value of the control that was used.
function render({ model, el, kernel }) {
  const root = make("div");
  const notice = make("p", { className: "muted", role: "alert", hidden: true });
  el.append(notice, root);

  function bringIntoView() {
    for (const row of root.querySelectorAll("[data-in-view]")) {
      const pane = row.closest(".source, .panel");
      const above = pane.matches(".source") ? (pane.clientHeight - row.offsetHeight) / 2 : 0;
      pane.scrollTop = row.offsetTop - above;
    }
  }

  // Drawing replaces every element, so the focus and the panes' sizes and places are carried over.
  function draw(html) {
    const focused = root.contains(document.activeElement) ? document.activeElement : null;
    const panes = () => [...root.querySelectorAll(".source, .panel")];
    const before = panes().map((p) => [p.dataset.keepsScroll, p.scrollLeft, p.scrollTop, p.style.height]);
    root.innerHTML = html;
    before.forEach(([shown, left, top, height], n) => {
      const pane = panes()[n];
      pane.style.height = height;
      if (shown === pane.dataset.keepsScroll) pane.scrollTo(left, top);
    });
    bringIntoView();
    if (!focused) return;
    const alike = [...root.querySelectorAll(`[data-action="${focused.dataset.action}"]`)];
    const same = alike.find((control) => control.value === focused.value) ?? alike[0];
    (same ?? root.querySelector("[aria-selected=true]")).focus({ preventScroll: true });
  }

  function say(words) {
    Object.assign(notice, { textContent: words, hidden: !words });
  }

  async function act(action, value) {
    root.ariaBusy = true;
    try {
      draw(await kernel.ask({ action, value }));
      say("");
    } catch (error) {
      say(error.message);
    }
    root.ariaBusy = false;
  }

  function use(control) {
    if (control) act(control.dataset.action, control.type === "checkbox" ? control.checked : control.value);
  }

  root.addEventListener("click", ({ target }) => use(target.closest("button[data-action]")));
  root.addEventListener("change", ({ target }) => use(target.closest("[data-action]")));
  root.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !ownsKey(event) || !event.target.matches("[type=number], [type=text]")) return;
    event.preventDefault();
    use(event.target);
  });
  draw(model.get("drawing"));
  kernel.listen(() => act("draw"));
  kernel.watch((isLive) => say(isLive ? "" : "This is a saved view. Run the cell to move in it."));
  // The first drawing may come before the output is on the page, where it has no size to scroll in.
  const sized = new ResizeObserver(() => {
    bringIntoView();
    if (root.offsetHeight) sized.disconnect();
  });
  sized.observe(root);
}
