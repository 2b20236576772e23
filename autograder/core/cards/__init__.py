"""What is known about each card. The files beside this one give every figure with its source."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = Path(__file__).parent
NAMES = tuple(sorted(path.stem.upper() for path in FOLDER.glob("*.toml")))
# KiB of shared memory that a CTA may have on the architectures with no file here, from the CUDA
# programming guide's table of compute capabilities
_OTHER_SHARED_LIMITS = {"sm_75": 64, "sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_120": 99}
_OTHER_SHARED_LIMITS |= {"sm_121": 99}


class Facts(NamedTuple):
    name: str
    arch: str
    sms: int
    cta_shared_bytes: int  # the most that one CTA may ask for
    sm_shared_bytes: int
    sm_registers: int
    sm_warps: int
    sm_ctas: int
    gpc_sms: tuple[int, ...]  # a cluster's SMs all lie in one of these groups


def entries(name: str) -> dict[str, Any]:
    """A card's file, over the file that it says it is `like`."""
    if str(name).upper() not in NAMES:
        raise ValueError(f"There is no model of a {name!r}. Choose from {', '.join(NAMES)}.")
    own = tomllib.loads((FOLDER / f"{name.lower()}.toml").read_text(encoding="utf-8"))
    return (entries(own.pop("like")) if "like" in own else {}) | own


@cache
def facts(name: str) -> Facts:
    data = entries(name)
    values = {field: data[field]["value"] for field in Facts._fields[2:]}
    values["gpc_sms"] = tuple(values["gpc_sms"])
    return Facts(name.upper(), data["arch"], **values)


def nearest_card(arch: str) -> Facts:
    """The card that stands for an architecture."""
    return facts("B200" if arch.startswith("sm_10") else "H100")


def shared_limit(arch: str) -> int:
    """The bytes of shared memory that a CTA may have."""
    kib = _OTHER_SHARED_LIMITS.get(arch.rstrip("af"))
    return kib * 1024 if kib else nearest_card(arch).cta_shared_bytes
