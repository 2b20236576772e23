"""`./run python -m tools.constraints` rewrites constraints.txt from the environment that ran it."""

from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

FILE = Path(__file__).parents[1] / "constraints.txt"
HEADER = """\
# The versions that the course was tested with. Written by `./run python -m tools.constraints`.
# A CUDA torch chooses its own NVRTC, CUDA runtime and bindings, so those three are pinned in
# environment.yml, beside the CPU torch.
"""
CHOSEN_BY_TORCH = ("cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime")
_LEFT_OUT = ("pip", "tirx-course", *CHOSEN_BY_TORCH)


def pin(package: Distribution) -> str:
    line = f"{canonicalize_name(package.name)}=={package.version.partition('+')[0]}"
    # The oldest supported Python takes an older release of whatever has dropped it.
    supported = SpecifierSet(package.metadata.get("Requires-Python", ""))
    return line if "3.11.9" in supported else f'{line}; python_version >= "3.12"'


def main() -> None:
    pins = {pin(each) for each in distributions() if canonicalize_name(each.name) not in _LEFT_OUT}
    FILE.write_text(HEADER + "".join(f"{line}\n" for line in sorted(pins)), encoding="utf-8")


if __name__ == "__main__":
    main()
