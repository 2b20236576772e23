"""Kernels with run-time sizes, several launches, and CTAs that wait for each other."""

from tvm.script import tirx as T
from tvm.tirx.layout import S, TileLayout

from autograder import chain

DEPENDENT = {"tirx.kernel_launch_params": ["tirx.use_programtic_dependent_launch"]}
COOPERATIVE = {"tirx.kernel_launch_params": ["tirx.use_cooperative_launch"]}


def strided(shape, strides):
    return TileLayout(S[shape:strides])


@T.prim_func
def softmax(x: T.handle, y: T.handle, temperature: T.float32):
    rows, pitch = T.int32(), T.int32()
    X = T.match_buffer(x, (rows, 32), strides=(pitch, 1), layout=strided((rows, 32), (pitch, 1)))
    Y = T.match_buffer(y, (rows, 32), "float32")
    T.device_entry()
    cta = T.cta_id([(rows + 3) // 4])
    t = T.thread_id([128])
    row = cta * 4 + t // 32
    if row < rows:
        value = X[row, t % 32] / temperature
        power = T.exp(value - T.cuda.warp_max(value))
        Y[row, t % 32] = power / T.cuda.warp_sum(power)


def partial_sums(ctas, trigger=False):
    @T.prim_func
    def kernel(X: T.Buffer((ctas, 32), "float32"), partials: T.Buffer((ctas,), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([32])
        if trigger:
            T.ptx.griddepcontrol.launch_dependents()
        total = T.cuda.warp_sum(X[cta, t])
        if t == 0:
            partials[cta] = total

    return kernel


def final_sum(ctas, wait=False):
    @T.prim_func
    def kernel(partials: T.Buffer((ctas,), "float32"), Y: T.Buffer((1,), "float32")):
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        if wait:
            T.ptx.griddepcontrol.wait()
        mine = T.float32(0)
        for i in T.serial((ctas + 31) // 32):
            if i * 32 + t < ctas:
                mine = mine + partials[i * 32 + t]
        total = T.cuda.warp_sum(mine)
        if t == 0:
            Y[0] = total

    return kernel


def two_step_sum(ctas, dependent=False, wait=True):
    second = final_sum(ctas, dependent and wait)
    second = second.with_attr(DEPENDENT) if dependent else second
    return chain(partial_sums(ctas, dependent), second, workspace="partials")


def bystander(wait):
    """A dependent launch that touches nothing, and lets the next one start."""

    @T.prim_func
    def kernel():
        T.device_entry()
        cta = T.cta_id([1])
        t = T.thread_id([32])
        if wait:
            T.ptx.griddepcontrol.wait()
        T.ptx.griddepcontrol.launch_dependents()

    return kernel.with_attr(DEPENDENT)


@T.prim_func
def doubled_and_reversed(x: T.handle, y: T.handle):
    """Two launches in one function, with a buffer that its host code allocates."""
    n = T.int32()
    X, Y = T.match_buffer(x, (n,), "float32"), T.match_buffer(y, (n,), "float32")
    doubled = T.alloc_buffer((n,), "float32", scope="global")
    with T.attr({"tirx.device_entry": True}):
        cta = T.cta_id([T.ceildiv(n, 32)])
        t = T.thread_id([32])
        if cta * 32 + t < n:
            doubled[cta * 32 + t] = 2 * X[cta * 32 + t]
    if n > 1:
        with T.attr({"tirx.device_entry": True}):
            block = T.cta_id([T.ceildiv(n, 64)])
            u = T.thread_id([64])
            if block * 64 + u < n:
                Y[block * 64 + u] = doubled[n - 1 - block * 64 - u]


def last_cta_sums(ctas, release=True, acquire=True):
    @T.prim_func
    def kernel(
        X: T.Buffer((ctas, 64), "float32"),
        Y: T.Buffer((1,), "float32"),
        partials: T.Buffer((ctas,), "float32"),
        tickets: T.Buffer((1,), "int32"),
    ):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([64])
        ticket = T.alloc_shared((1,), "int32")
        if t < 32:
            total = T.cuda.warp_sum(X[cta, t] + X[cta, t + 32])
            if t == 0:
                partials[cta] = total
                if release:
                    T.cuda.thread_fence()
                ticket[0] = T.cuda.atomic_add(tickets.ptr_to([0]), 1)
                if acquire:
                    T.cuda.thread_fence()
        T.cuda.cta_sync()
        if ticket[0] == ctas - 1 and t >= 32:
            mine = T.float32(0)
            for i in T.serial((ctas + 31) // 32):
                if i * 32 + t - 32 < ctas:
                    mine = mine + partials[i * 32 + t - 32]
            whole = T.cuda.warp_sum(mine)
            if t == 32:
                Y[0] = whole

    return chain(kernel, workspace="partials", zeroed="tickets")


def suffix_sums(ctas, spin="load", signals=True):
    """As in stream-K, each CTA waits for the next one's part. Y[i] is the sum of X[i:]."""

    @T.prim_func
    def kernel(
        X: T.Buffer((ctas, 32), "float32"),
        Y: T.Buffer((ctas, 32), "float32"),
        flags: T.Buffer((ctas,), "int32"),
    ):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([32])
        news = T.alloc_shared((1,), "int32")
        seen = T.int32(0)
        total = X[cta, t]
        if cta < ctas - 1:
            if spin == "load":
                while seen == 0:
                    T.ptx["ld.acquire.gpu.global.s32"](seen, flags.ptr_to([cta + 1]))
            elif spin == "wait_until":
                T.cuda.wait_until(seen, flags.ptr_to([cta + 1]), lambda value: value != 0)
            elif spin == "atomic":
                if t == 0:
                    while seen == 0:
                        seen = T.cuda.atomic_add(flags.ptr_to([cta + 1]), 0)
                    T.cuda.thread_fence()
                T.cuda.cta_sync()
            else:
                while seen == 0:
                    if t == 0:
                        T.ptx["ld.acquire.gpu.global.s32"](seen, flags.ptr_to([cta + 1]))
                        news[0] = seen
                    T.cuda.cta_sync()
                    seen = news[0]
                    T.cuda.cta_sync()
            total = total + Y[cta + 1, t]
        Y[cta, t] = total
        T.cuda.cta_sync()
        if t == 0 and signals:
            T.ptx["st.release.gpu.global.s32"](flags.ptr_to([cta]), T.int32(1))

    return chain(kernel, zeroed="flags")


def rotation(ctas, steps, cooperative=True):
    """Passes each CTA's row of Y[0] on to its neighbour `steps` times, between Y's two halves."""

    @T.prim_func
    def kernel(Y: T.Buffer((2, ctas, 64), "float32")):
        T.device_entry()
        cta = T.cta_id([ctas])
        t = T.thread_id([64])
        for step in T.serial(steps, unroll=False):
            Y[(step + 1) % 2, (cta + 1) % ctas, t] = Y[step % 2, cta, t]
            T.cuda.grid_sync()

    return kernel.with_attr(COOPERATIVE) if cooperative else kernel


def row_pairs(route="global", release=True, acquire=True):
    """CTA i takes the first `4 - i` rows of B's block i, through a copy of a map over A."""

    @T.prim_func
    def kernel(
        a: T.handle,
        B: T.Buffer((2, 4, 32), "float32"),
        Y: T.Buffer((2, 4, 32), "float32"),
        maps: T.Buffer((2, 16), "uint64"),
    ):
        rows = T.int32()
        A = T.match_buffer(a, (rows, 32), "float32")
        first: T.let[T.handle("tensormap")] = T.tvm_stack_alloca("tensormap", 1)
        T.call_packed(
            "runtime.cuTensorMapEncodeTiled",
            *(first, "float32", 2, A.data, 32, rows, 128, 32, 4, 1, 1, 0, 0, 0, 0),
        )
        T.device_entry()
        cta = T.cta_id([2])
        t = T.thread_id([32])
        tile = T.alloc_buffer((4, 32), "float32", scope="shared", align=128)
        draft = T.alloc_buffer((16,), "uint64", scope="shared", align=128)
        landed = T.alloc_shared((1,), "uint64")
        word = T.uint64(0)
        block: T.let = T.reinterpret("uint64", B.ptr_to([cta, 0, 0]))
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(landed.ptr_to([0]), T.uint32(1))
            T.ptx["fence.proxy.async.shared::cta"]()
            for i in T.unroll(16):
                source: T.let = T.reinterpret("uint64", T.address_of(first)) + T.uint64(8 * i)
                T.ptx["ld.b64"](word, T.reinterpret("handle", source))
                if route == "global":
                    maps[cta, i] = word
                else:
                    draft[i] = word
            if route == "global":
                at: T.let = maps.ptr_to([cta, 0])
                T.ptx["tensormap_replace.tile.global_address.global.b1024.b64"](at, block)
                T.ptx["tensormap_replace.tile.global_dim.global.b1024.b32"](at, 1, 4 - cta)
                if release:
                    T.ptx["fence.proxy.tensormap::generic.release.gpu"]()
            else:
                near: T.let = draft.ptr_to([0])
                T.ptx["tensormap_replace.tile.global_address.shared::cta.b1024.b64"](near, block)
                T.ptx["tensormap_replace.tile.global_dim.shared::cta.b1024.b32"](near, 1, 4 - cta)
        T.cuda.cta_sync()
        if route == "shared":
            T.ptx[_PUBLISH](maps.ptr_to([cta, 0]), draft.ptr_to([0]))
        if t == 0:
            if acquire:
                T.ptx["fence.proxy.tensormap::generic.acquire.gpu"](maps.ptr_to([cta, 0]))
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed.ptr_to([0]), T.uint32(512))
            T.ptx[_LOAD](tile.ptr_to([0, 0]), maps.ptr_to([cta, 0]), 0, 0, landed.ptr_to([0]))
        T.cuda.mbarrier_wait(landed.ptr_to([0]), 0)
        for row in T.unroll(4):
            Y[cta, row, t] = tile[row, t]

    return chain(kernel, workspace="maps")


_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
_PUBLISH = "tensormap_cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"


def ring_of(size):
    """Each CTA of a cluster reads the row that the next one has put in its shared memory."""

    @T.prim_func
    def kernel(X: T.Buffer((2 * size, 32), "float32"), Y: T.Buffer((2 * size, 32), "float32")):
        T.device_entry()
        rank = T.cta_id_in_cluster([size])
        cta = T.cta_id([2 * size])
        t = T.thread_id([32])
        row = T.alloc_shared((32,), "float32")
        remote, value = T.uint32(0), T.float32(0)
        row[t] = X[cta, t]
        T.cuda.cluster_sync()
        own: T.let = T.cuda.cvta_generic_to_shared(row.ptr_to([t]))
        T.ptx["mapa.shared::cluster.u32"](remote, own, T.uint32((rank + 1) % size))
        T.ptx["ld.shared::cluster.f32"](value, remote)
        Y[cta, t] = value
        T.cuda.cluster_sync()

    return kernel


def passes(count, ctas, option=""):
    """`count` launches, each of which rotates a row of Y into the next."""

    def one(step):
        @T.prim_func
        def kernel(Y: T.Buffer((count + 1, ctas, 64), "float32")):
            T.device_entry()
            cta = T.cta_id([ctas])
            t = T.thread_id([64])
            if option == "triggered":
                T.ptx.griddepcontrol.launch_dependents()
            if option != "":
                T.ptx.griddepcontrol.wait()
            if step == 0:
                Y[0, cta, t] = T.float32(cta * 64 + t)
                Y[1, (cta + 1) % ctas, t] = T.float32(cta * 64 + t)
            else:
                Y[step + 1, (cta + 1) % ctas, t] = Y[step, cta, t]

        return kernel.with_attr(DEPENDENT) if option and step else kernel

    return chain(*map(one, range(count)))
