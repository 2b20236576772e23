function valueOf(control) {
  return control.type === "checkbox" ? control.checked : control.value;
}

function render({ model, el }) {
  const root = Object.assign(document.createElement("div"), {
    className: "tirx tex2jax_ignore mathjax_ignore",
  });
  el.append(root);

  function send(control) {
    if (control) model.send({ action: control.dataset.action, value: valueOf(control) });
  }
  root.addEventListener("click", ({ target }) => send(target.closest("button[data-action]")));
  root.addEventListener("change", ({ target }) => send(target.closest("[data-action]")));

  function bringIntoView() {
    for (const row of root.querySelectorAll("[data-in-view]")) {
      const pane = row.closest(".source, .panel");
      const above = pane.matches(".source") ? (pane.clientHeight - row.offsetHeight) / 2 : 0;
      pane.scrollTop = row.offsetTop - above;
    }
  }

  // Drawing replaces every element, so the focus and the panel's place are carried over.
  function draw() {
    const focused = root.contains(document.activeElement) ? document.activeElement : null;
    const panel = root.querySelector(".panel");
    const [tab, top, left] = [panel?.dataset.keepsScroll, panel?.scrollTop, panel?.scrollLeft];
    root.innerHTML = model.get("html");
    root.querySelector(`[data-keeps-scroll="${tab}"]`)?.scrollTo(left, top);
    bringIntoView();
    if (!focused) return;
    const alike = [...root.querySelectorAll(`[data-action="${focused.dataset.action}"]`)];
    const same = alike.find((control) => control.value === focused.value) ?? alike[0];
    (same ?? root.querySelector("[aria-selected=true]")).focus({ preventScroll: true });
  }

  model.on("change:html", draw);
  draw();
  // The first drawing comes before the widget is on the page, where it has no size to scroll in.
  const sized = new ResizeObserver(bringIntoView);
  sized.observe(root);
  return () => sized.disconnect();
}

export default { render };
