"""A real JupyterHub on loopback, whose users are Unix users that are made and removed here."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import psutil

from autograder.core.files import PACKAGE
from tests.classroom.classes import PATIENCE

_CONFIG = """\
c.JupyterHub.bind_url = "http://127.0.0.1:{ports[0]}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:{ports[1]}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{ports[2]}"
c.ConfigurableHTTPProxy.command = ["configurable-http-proxy", "--proxy-timeout={patience}000"]
c.JupyterHub.authenticator_class = "null"
c.Authenticator.allowed_users = set({environments!r})
c.JupyterHub.api_tokens = {tokens!r}
c.Spawner.start_timeout = c.Spawner.http_timeout = {patience}
c.Spawner.pre_spawn_hook = lambda s: s.environment.update({environments!r}[s.user.name])
"""
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class User:
    name: str
    home: Path
    environment: dict
    token: str
    hub: str = ""

    def shell(self, line, cwd=None):
        done = subprocess.run(
            ["bash", "-ec", line],
            cwd=cwd or self.home,
            env=self.environment | {"HOME": str(self.home), "USER": self.name},
            user=self.name,
            group=self.name,
            extra_groups=[],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    def ask(self, path, method="GET", body=None, **form):
        """A request to the user's own server, as JupyterLab's pages make it."""
        address = self.hub + (path if path.startswith("/") else f"/user/{self.name}/{path}")
        data = json.dumps(body).encode() if body is not None else urlencode(form).encode() or None
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(address, data, headers, method=method)
        with _DIRECT.open(request, timeout=PATIENCE) as reply:
            text = reply.read().decode()
        return json.loads(text) if text.startswith(("{", "[")) else text

    def start_server(self):
        self.ask(f"/hub/api/users/{self.name}/server", "POST", {})
        assert '"ready": true' in self.ask(f"/hub/api/users/{self.name}/server/progress")


def open_installation(folder):
    """The environment's programs and the checkout, mirrored if other users cannot reach them."""
    prefix, checkout = Path(sys.prefix), PACKAGE.parent
    if all(above.stat().st_mode & 1 for above in (*prefix.parents, *PACKAGE.parents)):
        return prefix / "bin", checkout
    linked = ["--link"] if prefix.stat().st_dev == folder.stat().st_dev else []
    subprocess.run(["cp", "-a", *linked, prefix, folder / "env"], check=True)
    for script in (folder / "env/bin").iterdir():
        if not script.is_symlink() and (text := script.read_bytes()).startswith(b"#!"):
            script.unlink()  # or the original would change too
            script.write_bytes(text.replace(bytes(prefix), bytes(folder / "env")))
            script.chmod(0o755)
    (mirror := folder / "checkout").mkdir()
    needed = ("autograder", "solutions", "pyproject.toml", "constraints.txt")
    subprocess.run(["cp", "-a", *needed, mirror], cwd=checkout, check=True)
    return folder / "env/bin", mirror


@contextlib.contextmanager
def unix_user(role, folder, programs, packages):
    name = f"{role}{secrets.token_hex(3)}"
    environment = {
        "PATH": f"{programs}:/usr/bin:/bin",
        "PYTHONPATH": str(packages),
        "JUPYTER_CONFIG_PATH": str(folder / "etc"),  # in place of /etc/jupyter
        "LANG": "C.UTF-8",
    }
    subprocess.run(["/usr/sbin/useradd", "-U", "-m", "-d", folder / name, name], check=True)
    try:
        (folder / name).chmod(0o700)
        yield User(name, folder / name, environment, secrets.token_hex(16))
    finally:
        subprocess.run(["/usr/sbin/userdel", "--force", name], check=True)


@contextlib.contextmanager
def running_hub(folder, users):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = [server.getsockname()[1] for server in held]
    (state := folder / "hub").mkdir(mode=0o700)
    environments = {user.name: user.environment for user in users}
    tokens = {user.token: user.name for user in users}
    config = _CONFIG.format(
        ports=ports, environments=environments, tokens=tokens, patience=PATIENCE
    )
    (state / "jupyterhub_config.py").write_text(config)
    unproxied = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    with (state / "log").open("w") as log:
        command = [sys.executable, "-m", "jupyterhub"]
        hub = psutil.Popen(command, cwd=state, env=unproxied, stdout=log, stderr=log)
    try:
        while "JupyterHub is now running" not in (said := (state / "log").read_text()):
            assert hub.poll() is None, said
            time.sleep(0.2)
        for user in users:
            user.hub = f"http://127.0.0.1:{ports[0]}"
        yield
    finally:
        family = [hub, *hub.children(recursive=True)] if hub.poll() is None else []
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, timeout=10)
        print((state / "log").read_text()[-6000:])
