import pytest
import torch

from autograder import simulate
from tests.simulator import production


@pytest.mark.parametrize(
    ("name", "dtype", "size", "sms"),
    [
        ("bf16", torch.bfloat16, 512, None),
        pytest.param("fp16", torch.float16, 1024, 12, marks=pytest.mark.slow),
    ],
)
def test_the_makers_gemm_matches_torch(name, dtype, size, sms):
    a, b = torch.randn(2, size, size, generator=torch.Generator().manual_seed(0)).to(dtype)
    d = torch.full_like(a, torch.nan)
    run = simulate(production.gemm(name, size), a, b, d, sms=sms)
    assert not run.findings, run
    assert run.counters["tensor_flops"] == 2 * size**3
    torch.testing.assert_close(d, (a.double() @ b.double().T).to(dtype), atol=1e-3, rtol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(("kv_heads", "causal"), [(2, False), (1, False), (2, True), (1, True)])
def test_the_makers_attention_matches_torch(kv_heads, causal):
    generator = torch.Generator().manual_seed(0)
    q, k, v = (
        torch.randn(512, n, 128, generator=generator).half() for n in (2, kv_heads, kv_heads)
    )
    k[300:] *= 5  # later blocks outgrow the running maximum, so that the output is rescaled
    out = torch.full_like(q, torch.nan)
    kernel = production.attention(512, 2, kv_heads, causal)
    run = simulate(kernel, *production.attention_maps(q, k, v, out))
    assert not run.findings, run
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(x.double().transpose(0, 1) for x in (q, k, v)), is_causal=causal, enable_gqa=True
    )
    torch.testing.assert_close(out.double(), expected.transpose(0, 1), atol=4e-3, rtol=2e-3)
