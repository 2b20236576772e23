"""Start a Jupyter server, and work in it as a student would."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import nbformat
import psutil

PATIENCE = int(os.environ.get("TIRX_TEST_PATIENCE", 600))  # seconds; the machine may be busy
_PANEL = "jupyterapp.shell.currentWidget"


@contextmanager
def serving(module_and_arguments, folder, state, python=sys.executable, runtime=None):
    """Run `python -m ...` in `folder`. Yields the server's own url, token and hostname.

    With `runtime`, Jupyter chooses its own folders, and is expected to describe itself there.
    """
    places = {
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
    }
    places = {} if runtime else places
    state.mkdir(exist_ok=True)
    # On a busy machine, JupyterLab otherwise takes minutes to draw all of a notebook's cells.
    tracker = state / "settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
    tracker.parent.mkdir(parents=True, exist_ok=True)
    tracker.write_text('{"windowingMode": "none"}')
    log = state / "server.log"
    with log.open("w") as output:
        process = psutil.Popen(
            [python, "-m", *module_and_arguments, "--ServerApp.allow_root=True", "--port=0"]
            + ["--LabApp.expose_app_in_browser=True"],
            cwd=folder,
            env=os.environ | {name: str(state / place) for name, place in places.items()},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not (server := _description(runtime or state / "runtime")):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield server
    finally:
        if process.poll() is None:
            family = [process, *process.children(recursive=True)]
            process.terminate()
            for survivor in psutil.wait_procs(family, timeout=20)[1]:
                survivor.kill()


def _description(runtime):
    """What the server writes once it is listening, or None until all of it is there."""
    with suppress(StopIteration, ValueError):
        return json.loads(next(runtime.glob("jpserver-*.json")).read_text())


class Lab:
    """`page` is the Playwright page, and `root` the folder that the server shows."""

    def __init__(self, page, root, server):
        self.page, self.root, self.server = page, root, server
        page.set_default_timeout(PATIENCE * 1000)

    def visit(self, route):
        self.page.goto(f"{self.server['url']}{route}?token={self.server['token']}")
        self.page.wait_for_function("window.jupyterapp !== undefined")
        self.page.evaluate("window.jupyterapp.restored.then(() => {})")

    def open(self, path):
        """Open a notebook or master under `root`, and wait for its kernel."""
        if self.page.url == "about:blank":
            self.visit("lab")
        factory = "Jupytext Notebook" if str(path).endswith(".py") else "Notebook"
        self.command("docmanager:open", path=str(path), factory=factory)
        self.wait_for_notebook(path)

    def wait_for_notebook(self, path):
        self.page.wait_for_function(
            """path => {
                const panel = window.jupyterapp.shell.currentWidget;
                const kernel = panel?.sessionContext?.session?.kernel;
                return panel?.context?.path === path && panel.context.isReady
                    && kernel?.connectionStatus === "connected" && kernel.status === "idle";
            }""",
            arg=str(path),
        )
        # Cells out of sight are otherwise left out of the page.
        self._on_notebook(
            "notebook.notebookConfig = {...notebook.notebookConfig, windowingMode: 'none'}"
        )

    def reopen(self, path):
        """Save, and come back to the notebook as on another day: a new page and a new kernel."""
        self.command("docmanager:save")
        self.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        self.command("application:close-all")
        self.visit("lab")
        self.open(path)

    def saved_text(self):
        """The notebook on screen, as its file has it."""
        return (self.root / self.page.evaluate(f"{_PANEL}.context.path")).read_text()

    def sources(self):
        return self._on_notebook("return notebook.widgets.map(c => c.model.sharedModel.source)")

    def write(self, index, source):
        self._on_notebook(
            "notebook.widgets[args[0]].model.sharedModel.setSource(args[1])", index, source
        )

    def notebook(self, *sources):
        """Open and run a new notebook of these code cells. Gives the last cell's output."""
        name = f"scratch{len(list(self.root.glob('scratch*')))}.ipynb"
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s) for s in sources])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, self.root / name)
        self.open(name)
        self.run_all()
        return self.output(len(sources) - 1)

    def command(self, name, **arguments):
        """Run a JupyterLab command to its end."""
        script = "([name, args]) => window.jupyterapp.commands.execute(name, args).then(() => {})"
        self.page.evaluate(script, [name, arguments])

    def run_all(self):
        self.command("notebook:run-all-cells")
        errors = self._on_notebook(
            """return [...notebook.model.cells].flatMap(cell => cell.toJSON().outputs ?? [])
                .filter(output => output.output_type === "error")"""
        )
        assert not errors, "\n".join(errors[0]["traceback"])

    def index(self, text):
        """The position of the first code cell that holds `text`."""
        cells = self._on_notebook("return [...notebook.model.cells].map(cell => cell.toJSON())")
        return next(
            i for i, c in enumerate(cells) if c["cell_type"] == "code" and text in c["source"]
        )

    def run(self, index, source=None):
        """Run one cell, after replacing its text if `source` is given. Gives its output."""
        self._select(index, source)
        self.command("notebook:run-cell")
        return self.output(index)

    def start(self, index, source=None):
        """Like `run`, but without waiting for the cell to end."""
        self._select(index, source)
        self.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")

    def _select(self, index, source):
        self._on_notebook(
            """notebook.deselectAll();
            notebook.activeCellIndex = args[0];
            if (args[1] !== null) notebook.activeCell.model.sharedModel.setSource(args[1]);""",
            index,
            source,
        )

    def output(self, index):
        panel = self.page.evaluate(f"{_PANEL}.id")
        cell = self.page.locator(f'[id="{panel}"] .jp-Cell').nth(index)
        return cell.locator(".jp-Cell-outputArea")

    def theme(self, name):
        """Switch to "Light" or "Dark"."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(
            f'body[data-jp-theme-name="JupyterLab {name}"]', state="attached"
        )
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def _on_notebook(self, body, *arguments):
        script = f"args => {{ const notebook = {_PANEL}.content; {body} }}"
        return self.page.evaluate(script, list(arguments))
