// Comes before each widget's script, which defines `render({ model, el, kernel })`.
//
//   make(name, properties, ...children)   an HTML element
//   kernel.watch(isLive => ...)           called when the kernel that made the widget comes or goes
//   await kernel.ask(request)             what `Widget.answer` returns; throws without a kernel
//   kernel.listen(() => ...)              called when Python calls `Widget.announce`
//   data-keys="ArrowUp n"                 on an element: keys that JupyterLab must leave to it

function make(name, properties = {}, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

function ownsKey({ target, key, ctrlKey, metaKey, altKey, shiftKey }) {
  if (key === "Escape" || (key === "Enter" && (ctrlKey || metaKey || altKey || shiftKey))) return false;
  if (ctrlKey || metaKey || altKey) return false;
  if (target.closest("[data-keys]")?.dataset.keys.split(" ").includes(key)) return true;
  if (target.matches("[type=range]")) return /^(Arrow|Page|Home|End)/.test(key);
  if (target.matches("button, summary, [type=checkbox]")) return key === "Enter" || key === " ";
  return target.matches("select, input, textarea");
}

// JupyterLab ignores every key under this attribute, so it is set for one key press at a time.
// It must be on the target itself, which some shortcuts match before they look further up.
// A window's listener runs before JupyterLab's, which is on the document.
function shareKeys(event) {
  if (!event.target.closest?.(".tirx-widget")) return;
  event.target.toggleAttribute("data-lm-suppress-shortcuts", ownsKey(event));
}

if (!window.tirxKernels) {
  window.tirxKernels = new Map(); // address -> the line to that widget's kernel
  window.addEventListener("keydown", shareKeys, true);
}

// anywidget calls this for each widget that a notebook's kernel, or its saved state, holds.
function offerKernel({ model }) {
  const address = model.get("_address");
  if (!address) return;
  const waiting = new Map();
  const send = (message) =>
    new Promise((resolve, reject) => {
      const ticket = Math.random();
      waiting.set(ticket, { resolve, reject });
      model.send({ ticket, ...message });
    });
  const line = { send, context: model.widget_manager?.context };
  const announce = () => window.dispatchEvent(new Event(`tirx-kernel-${address}`));
  const hangUp = () => {
    for (const { reject } of waiting.values()) reject(new Error("The kernel has gone."));
    waiting.clear();
    if (window.tirxKernels.get(address) === line) window.tirxKernels.delete(address);
    announce();
  };
  // Saved state has no kernel behind it, so only a reply shows that one is there.
  const greet = () =>
    send({}).then(
      () => {
        window.tirxKernels.set(address, line);
        announce();
      },
      () => {},
    );
  model.on("msg:custom", ({ ticket, answer, error }) => {
    if (!ticket) window.dispatchEvent(new Event(`tirx-news-${address}`));
    if (error) waiting.get(ticket)?.reject(new Error(error));
    else waiting.get(ticket)?.resolve(answer);
    waiting.delete(ticket);
  });
  model.on("comm_live_update", hangUp);
  greet();
  return hangUp;
}

// A duplicated notebook holds the same outputs, and must not reach the original's kernel.
// JupyterLab names a notebook's path on the second line of its tab's tooltip, a moment after it
// opens. Until then this gives undefined.
function belongsTo(context, el) {
  if (!context) return true;
  if (context.isDisposed) return false;
  if (document.querySelectorAll(".jp-NotebookPanel").length < 2) return true;
  const panel = el.closest(".jp-NotebookPanel");
  const tab = panel && document.querySelector(`.lm-TabBar-tab[data-id="${panel.id}"]`);
  const path = tab?.title.split("\n")[1]?.replace(/^.*?[:：] ?/, "");
  return path ? path === context.path : undefined;
}

function kernelOf(address, el) {
  const line = () => {
    const found = window.tirxKernels.get(address);
    return found && belongsTo(found.context, el) ? found : null;
  };
  return {
    notebook: () => line()?.context, // JupyterLab's document, with its path and its model
    watch(changed) {
      let told;
      const look = () => {
        const found = window.tirxKernels.get(address);
        if (found && el.isConnected && belongsTo(found.context, el) === undefined) setTimeout(look, 300);
        if (told !== line()) changed(Boolean((told = line())));
      };
      window.addEventListener(`tirx-kernel-${address}`, look);
      look();
    },
    listen: (heard) => window.addEventListener(`tirx-news-${address}`, () => line() && heard()),
    async ask(request) {
      if (!line()) throw new Error("This needs a running kernel. Run the cell again.");
      return line().send({ request });
    },
  };
}

function inBox({ model, el }) {
  el.classList.add("tirx", "tirx-widget", "mathjax_ignore");
  return render({ model, el, kernel: kernelOf(model.get("_address"), el) });
}

async function inOutput(script, packed, address) {
  const saved = script.parentElement.querySelector(".saved-view");
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const state = await new Response(text).json();
  const el = make("div", { className: "tirx-widget" });
  saved.after(el);
  render({ model: { get: (name) => state[name] }, el, kernel: kernelOf(address, el) });
  saved.remove();
}
