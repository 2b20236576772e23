"""How TVM 0.27 spells each of 0.26's `T.ptx` calls.

Each rule has the parameters of the 0.26 function, takes the source text of the arguments, and
gives the source text of the same instruction in 0.27.
"""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


class ByHand(Exception):
    """The call has no mechanical translation. The message says why."""


@dataclass
class Site:
    """`before` collects the statements that must run ahead of the one being rewritten."""

    tirx: str = "T"  # the file's name for `tvm.script.tirx`
    fresh: Callable[[str], str] = str
    before: list[str] = field(default_factory=list)

    def ptx(self, name: str, *operands: str | None, pred: str | None = None) -> str:
        given = [*filter(_given, operands), *([f"pred={pred}"] if _given(pred) else [])]
        return f'{self.tirx}.ptx[{"f" * ("{" in name)}"{name}"]({", ".join(map(str, given))})'

    def typed(self, value: str | None, dtype: str = "uint32") -> str | None:
        if not _given(value) or str(value).startswith(f"{self.tirx}.{dtype}("):
            return value
        return f"{self.tirx}.{dtype}({value})"

    def mapped(self, form: str, dtype: str, address: str, rank: str) -> str:
        name = self.fresh("mapped")
        self.before += [
            f'{name} = {self.tirx}.alloc_local((1,), "{dtype}")',
            self.ptx(f"mapa.{form}", f"{name}[0]", address, self.typed(rank)),
        ]
        return f"{name}[0]"


_UNKNOWN = object()


def _literal(text: str | None) -> Any:
    try:
        return ast.literal_eval(text or "None")
    except (ValueError, SyntaxError):
        return _UNKNOWN


def _given(text: str | None) -> bool:
    return _literal(text) is not None


def _word(text: str) -> str:
    """An argument as part of an instruction's name."""
    return str(_literal(text)) if _literal(text) is not _UNKNOWN else _field(text)


def _field(expression: str) -> str:
    if any(character in expression for character in '"\n\\#'):
        raise ByHand("Give each argument that chooses the instruction a name of its own first.")
    return f"{{{expression}}}"


def _either(flag: str, yes: str, no: str = "") -> str:
    if _literal(flag) is _UNKNOWN:
        return _field(f"{yes!r} if {flag} else {no!r}")
    return yes if _literal(flag) else no


def _suffixes(*texts: str) -> str:
    return "".join(f".{_word(text)}" for text in texts if _literal(text) not in ("", None))


def _named(name: str) -> Callable[..., str]:
    return lambda at: at.ptx(name)


def _moved(home: str, parameters: str) -> Callable[..., str]:
    """The same arguments under another name. `parameters` is for showing it."""

    def rule(at: Site, /, *arguments: str, **keywords: str) -> str:
        given = [*arguments, *(f"{key}={value}" for key, value in keywords.items())]
        return f"{at.tirx}.{home}({', '.join(given) or parameters})"

    return rule


def _arrival(name: str, at: Site, bar: str, count: str | None, **options: str) -> str:
    remote, pred = options.pop("remote", "None"), options.pop("pred", "None")
    space = options.pop("space", "None")
    if not _given(space):
        space = "'shared::cluster'" if _given(remote) else "'shared'"
    form = _suffixes(options.pop("sem", "''"), options.pop("scope", "''"), space)
    if options:
        raise TypeError(options)
    if _given(remote):
        local = f"{at.tirx}.cuda.cvta_generic_to_shared({bar})"
        bar = at.mapped("shared::cluster.u32", "uint32", local, remote)
    return at.ptx(f"{name}{form}.b64", bar, at.typed(count), pred=pred)


def _arrive(at: Site, bar: str, *, count: str = "1", **options: str) -> str:
    return _arrival("mbarrier.arrive", at, bar, count if _given(count) else "1", **options)


def _expect(at: Site, bar: str, byte_count: str, **options: str) -> str:
    return _arrival("mbarrier.arrive.expect_tx", at, bar, byte_count, **options)


def _commit(
    at: Site, bar: str, cta_group: str = "1", cta_mask: str = "0", *, pred: str = "None"
) -> str:
    name = f"tcgen05.commit.cta_group::{_word(cta_group)}.mbarrier::arrive::one.shared::cluster"
    mask = _literal(cta_mask)
    if mask is None or (isinstance(mask, int) and mask.bit_count() <= 1):
        return at.ptx(f"{name}.b64", bar, pred=pred)
    return at.ptx(f"{name}.multicast::cluster.b64", bar, at.typed(cta_mask, "uint16"), pred=pred)


def _tmem_address(at: Site, address: str, row: str, col: str) -> str:
    return f"{at.tirx}.cuda.get_tmem_addr({address}, {row}, {col})"


def _tmem_form(shape: str, num: str, packing: str) -> str:
    return f"sync.aligned.{_word(shape)}.x{_word(num)}{packing}.b32"


def _named_barrier(name: str) -> Callable[..., str]:
    def rule(at: Site, name_bar_id: str, thread_count: str) -> str:
        operands = [
            text if text.isdecimal() else str(at.typed(text))
            for text in (name_bar_id, thread_count)
        ]
        return f"{at.tirx}.ptx.{name}({', '.join(operands)})"

    return rule


def _three(function: str) -> Callable[..., str]:
    return lambda at, a, b, c: f"{at.tirx}.{function}({at.tirx}.{function}({a}, {b}), {c})"


# These kept their names, and now want unsigned operands.
NAMED_BARRIERS = ("bar.sync", "bar.arrive", "barrier.sync")
# The 0.26 name after `T.ptx.` -> its rule
RULES: dict[str, Callable[..., str]] = {
    "elect_sync": _moved("cuda.elect_sync", ""),
    "any_sync": _moved("cuda.any_sync", "mask, pred"),
    "fetch_register": _moved("cuda.mov_sreg", "bits, reg_name"),
    "exp2": _moved("exp2", "x"),
    "rcp": lambda at, x: f"({at.tirx}.float32(1) / ({x}))",
    "reduce3_max_f32": _three("max"),
    "reduce3_min_f32": _three("min"),
    "map_shared_rank": lambda at, ptr, rank: at.mapped("u64", "uint64", ptr, rank),
    "setmaxnreg": lambda at, inc, reg_count: at.ptx(
        f"setmaxnreg.{_either(inc, 'inc', 'dec')}.sync.aligned.u32", reg_count
    ),
    "prefetch_tensormap": lambda at, tensormap_addr, space="''": at.ptx(
        f"prefetch{_suffixes(space)}.tensormap", tensormap_addr
    ),
    "fence": lambda at, sem, scope: at.ptx(f"fence{_suffixes(sem, scope)}"),
    "fence.proxy_async": lambda at, space="''": at.ptx(f"fence.proxy.async{_suffixes(space)}"),
    "fence.mbarrier_init": _named("fence.mbarrier_init.release.cluster"),
    **{name: _named_barrier(name) for name in NAMED_BARRIERS},
    "barrier.cluster.arrive": lambda at, sem="''", aligned="True": at.ptx(
        f"barrier.cluster.arrive{_suffixes(sem)}{_either(aligned, '.aligned')}"
    ),
    "barrier.cluster.wait": lambda at, acquire="False", aligned="True": at.ptx(
        f"barrier.cluster.wait{_either(acquire, '.acquire')}{_either(aligned, '.aligned')}"
    ),
    "mbarrier.init": lambda at, bar, thread_count: (
        f"{at.tirx}.ptx.mbarrier.init.shared.b64({bar}, {at.typed(thread_count)})"
    ),
    "mbarrier.try_wait": lambda at, bar, phase: f"{at.tirx}.cuda.mbarrier_wait({bar}, {phase})",
    "mbarrier.try_wait_acquire_cluster": lambda at, bar, phase: (
        f"{at.tirx}.cuda.mbarrier_wait_acquire_cluster({bar}, {phase})"
    ),
    "mbarrier.arrive": _arrive,
    "mbarrier.arrive.expect_tx": _expect,
    "clc_try_cancel": lambda at, handle, mbar: at.ptx(
        "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
        ".multicast::cluster::all.b128",
        handle,
        mbar,
    ),
    "cp_async.commit_group": _named("cp.async.commit_group"),
    "cp_async.wait_group": lambda at, num="0": at.ptx("cp.async.wait_group", num),
    "cp_async.bulk.commit_group": _named("cp.async.bulk.commit_group"),
    "cp_async.bulk.wait_group": lambda at, n="0", read="True": at.ptx(
        f"cp.async.bulk.wait_group{_either(read, '.read')}", n
    ),
    "wgmma.fence": _named("wgmma.fence.sync.aligned"),
    "wgmma.commit_group": _named("wgmma.commit_group.sync.aligned"),
    "wgmma.wait_group": lambda at, n: at.ptx("wgmma.wait_group.sync.aligned", n),
    "wgmma.noop_barrier": lambda at, reg: f"{at.tirx}.ptx.mov.b32({reg}, {reg})",
    "tcgen05.alloc": lambda at, dst_ptr, n_cols, cta_group="1": at.ptx(
        f"tcgen05.alloc.cta_group::{_word(cta_group)}.sync.aligned.shared::cta.b32",
        dst_ptr,
        at.typed(n_cols),
    ),
    "tcgen05.dealloc": lambda at, taddr, n_cols, cta_group="1": at.ptx(
        f"tcgen05.dealloc.cta_group::{_word(cta_group)}.sync.aligned.b32",
        at.typed(taddr),
        at.typed(n_cols),
    ),
    "tcgen05.relinquish_alloc_permit": lambda at, cta_group="1": at.ptx(
        f"tcgen05.relinquish_alloc_permit.cta_group::{_word(cta_group)}.sync.aligned"
    ),
    "tcgen05.commit": _commit,
    "tcgen05.ld": lambda at, src_addr, *regs, shape, num, row="0", col="0", pack="False": at.ptx(
        f"tcgen05.ld.{_tmem_form(shape, num, _either(pack, '.pack::16b'))}",
        *regs,
        _tmem_address(at, src_addr, row, col),
    ),
    "tcgen05.st": lambda at, dst_addr, *regs, shape, num, row="0", col="0", unpack="False": at.ptx(
        f"tcgen05.st.{_tmem_form(shape, num, _either(unpack, '.unpack::16b'))}",
        _tmem_address(at, dst_addr, row, col),
        *regs,
    ),
    "tcgen05.wait.ld": _named("tcgen05.wait::ld.sync.aligned"),
    "tcgen05.wait.st": _named("tcgen05.wait::st.sync.aligned"),
    "tcgen05.fence.after_thread_sync": _named("tcgen05.fence::after_thread_sync"),
    "tcgen05.fence.before_thread_sync": _named("tcgen05.fence::before_thread_sync"),
    **{
        name: _moved(f"cuda.{name}", "...")
        for name in (
            "wgmma.encode_matrix_descriptor",
            "tcgen05.encode_matrix_descriptor",
            "tcgen05.encode_instr_descriptor",
            "tcgen05.encode_instr_descriptor_block_scaled",
        )
    },
}
# Without arguments these are also 0.27's.
SAME_IF_BARE = ("barrier.cluster.arrive", "barrier.cluster.wait")
# The other names of 0.26, whose operands changed in kind or order
REARRANGED = (
    r"ld|st|ldg32|cvt|mapa|mma(\.(sp|legacy))?|(ld|st)matrix(_legacy)?|(ld|st|cp_async)_\w+"
    r"|cp_async(\..*)?|(add|sub|mul|fma|max)_\w+|(red|atom)_scalar|fns_b32|clc_query_cancel"
    r"|mbarrier(_test_wait_parity|\.(complete_tx|try_wait_once|arrive\.no_complete))"
    r"|wgmma\.mma_async\.[rs]s|tcgen05\.(cp|shift|mma(\.sp)?(\.block_scale)?)"
)
OWN_NAME = (
    'In 0.27, write `T.ptx["the.whole.PTX.name"](...)` with the operands in the order of the PTX '
    "ISA, results first."
)


def working_form(name: str) -> list[str]:
    """The 0.27 statements for a 0.26 name, with its parameters' names as the arguments."""
    at, parameters = Site(), list(inspect.signature(RULES[name]).parameters.values())[1:]
    needed = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    needed = [p for p in needed if p.name != "arguments"]
    places = [
        "*" * (p.kind is p.VAR_POSITIONAL) + p.name for p in needed if p.kind < p.KEYWORD_ONLY
    ]
    call = RULES[name](at, *places, **{p.name: p.name for p in needed if p.kind is p.KEYWORD_ONLY})
    return [*at.before, call]
