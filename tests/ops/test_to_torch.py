"""`to_torch` on CPU tensors. `tests/ops/test_on_a_card.py` has its launches."""

import pytest
import torch
from tvm.script import tirx as T

from autograder import to_torch
from autograder.core.findings import KernelError
from autograder.grading.measuring import bundle
from tests.launches import kernels
from tools.figures.sources import names_beside


def scale(rows, columns, factor=2.0, past=0):
    @T.prim_func
    def kernel(X: T.Buffer((rows, columns), "float32"), Y: T.Buffer((rows, columns), "float32")):
        T.device_entry()
        row = T.cta_id([rows])
        lane = T.thread_id([32])
        for i in T.serial(columns // 32, unroll=False):
            Y[row, i * 32 + lane] = X[row, i * 32 + lane + past] * factor

    return kernel


@pytest.fixture(scope="module")
def op():
    return to_torch(scale(2, 32))


def test_a_builder_takes_its_sizes_from_the_tensors():
    op = to_torch(scale, factor=3.0)
    for shape in ((2, 64), (3, 32)):
        x, y = torch.randn(shape), torch.empty(shape)
        op(x, y)
        assert torch.equal(y, 3 * x)
    with pytest.raises(KernelError, match="`columns` as its axis 1"):
        op(torch.ones(32), torch.ones(32))


def test_a_parameter_that_is_no_extent_is_named():
    with pytest.raises(KernelError, match="`factor` is no buffer's extent"):
        to_torch(lambda factor: scale(2, 32, factor))
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        to_torch(scale, colour=1)
    with pytest.raises(TypeError, match="not a str"):
        to_torch("gemm.tile")


def test_sizes_and_scalars_at_run_time():
    op = to_torch(kernels.softmax)
    for rows, temperature in ((5, 2.0), (9, 0.5)):
        x, y = torch.randn(rows, 64)[:, :32], torch.empty(rows, 32)
        op(x, y, temperature)
        torch.testing.assert_close(y, (x / temperature).softmax(1))


def test_a_fault_raises_with_its_finding():
    with pytest.raises(KernelError) as caught:
        to_torch(scale(2, 32, past=1))(torch.ones(2, 32), torch.ones(2, 32))
    assert caught.value.finding.kind == "out-of-bounds"
    assert "lane + past" in caught.value.finding.locations[0].text


@pytest.mark.parametrize(
    ("x", "says"),
    [
        (torch.ones(2, 31), r"`X` must be float32 of shape \(2, 32\)"),
        (torch.ones(2, 32).half(), "was given float16"),
        (torch.ones(32, 2).T, "`X` must be contiguous"),
        (torch.ones(1, 32).expand(2, 32), "`X` must be contiguous"),
        (torch.ones(65)[1:].view(2, 32), "`X` starts 4 bytes past a multiple of 16"),
        (torch.ones(2, 32, device="meta"), "on cpu and meta"),
        (torch.ones(2, 32).numpy(), "not a ndarray"),
        (3, "`X` must be an array or a tensor"),
    ],
)
def test_a_wrong_argument_is_refused_before_the_launch(op, x, says):
    y = torch.zeros(2, 32)
    with pytest.raises(KernelError, match=says):
        op(x, y)
    assert not y.any()


def test_a_bundle_cannot_be_simulated():
    pytest.importorskip("cuda.bindings")
    with pytest.raises(KernelError, match="machine code"):
        to_torch(bundle(scale(2, 32), "sm_90a"))(torch.ones(2, 32), torch.ones(2, 32))


def test_an_output_that_was_not_declared_is_found():
    op = to_torch(scale(2, 32))
    with pytest.raises(ValueError, match="some of X, Y"):
        op.register("tests::misnamed", ["Z"])
    op.register("tests::backwards", ["X"])
    with pytest.raises(KernelError, match="changed `Y`"):
        torch.ops.tests.backwards(torch.ones(2, 32), torch.ones(2, 32))


@pytest.mark.slow
@pytest.mark.parametrize("registered", [True, False])
def test_under_torch_compile(registered):
    op = to_torch(scale)
    if registered:
        torch.library.opcheck(op.register("tests::scale", "Y"), two())

    def function(x):
        y = torch.empty_like(x)
        op(x + 1, y)
        return y.sin()

    compiled = torch.compile(function, backend="aot_eager", fullgraph=registered)
    for shape in ((2, 32), (3, 64)):
        x = torch.randn(shape)
        torch.testing.assert_close(compiled(x), (2 * (x + 1)).sin())


def two():
    return torch.ones(2, 32), torch.ones(2, 32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exercise", "builder", "keywords", "shapes"),
    [
        ("gemm.overlap", "gemm_overlap", {}, [(256, 128), (512, 128), (256, 512)]),
        ("hopper.cluster", "clustered", {}, [(256, 128), (512, 128), (256, 512)]),
        ("hopper.ping_pong", "ping_pong", {"causal": True}, [(2, 128, 128), (1, 128, 128)]),
        ("memory.rmsnorm", "rmsnorm", {}, [(3, 1024), (1024,), (3, 1024)]),
    ],
)
def test_the_courses_builders_need_no_sizes(exercise, builder, keywords, shapes):
    shapes = shapes + shapes[::-1] if len(shapes) == 2 else shapes
    *inputs, out = (torch.randn(shape).half() for shape in shapes)
    to_torch(names_beside(exercise)[builder], **keywords)(*inputs, out)
    a, b, *c = (x.float() for x in inputs)
    if c:
        expected = torch.nn.functional.scaled_dot_product_attention(a, b, *c, is_causal=True)
    else:
        expected = a @ b.T if b.ndim == 2 else torch.nn.functional.rms_norm(a, b.shape, b)
    torch.testing.assert_close(out.float(), expected, atol=2e-2, rtol=2e-3)
