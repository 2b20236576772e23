"""A few of each kind from the makers' library. `./run bench library` has them all."""

from dataclasses import replace

import pytest

from autograder import unsupported
from autograder.core.isolation import isolated
from tools.library import families
from tools.library.cases import CASES, outcome_of

pytest.importorskip("tirx_kernels")
pytestmark = pytest.mark.slow


def outcome(case):
    return isolated(lambda: outcome_of(case), case.family, 600)


@pytest.mark.parametrize(
    "family",
    [
        "nvfp4_gemm",
        "deepgemm_sm100_fp8_gemm_1d1d",
        "deepgemm_sm100_m_grouped_fp8_gemm_contiguous",
        "flash_attention_backward_sm100",
        "sparse_flashmla_decode_head64",
        "gdn_decode_bf16_ilp4",
        "selective_state_update_stp_horizontal",
        "flashinfer_rmsnorm",
        "flashinfer_add_rmsnorm_fp4quant",
        "mxfp8_quantize",
        "nvfp4_quantize",
        "radix_topk_multi_cta",
    ],
)
def test_a_family_matches_torch_with_no_finding(family):
    ran = outcome(CASES[family])
    assert (ran.findings, ran.mismatch) == ([], "")


@pytest.mark.parametrize(
    ("family", "output"),
    [
        ("mxfp8_quantize", "out_global"),
        ("flashinfer_rmsnorm", "y"),
        ("radix_topk_single_cta", "out_idx"),
    ],
)
def test_an_oracle_notices_one_wrong_element(family, output):
    case = CASES[family]

    def spoilt(before, after, options):
        after[output][3] += 1
        case.oracle(before, after, options)

    assert outcome(replace(case, oracle=spoilt)).mismatch


def test_the_race_in_top_k_of_short_rows_is_found():
    short = replace(CASES["fast_topk_clusters"], changes={"batch": 1, "seq_len": 4096})
    assert outcome(short).findings[0].kind == "race"


def test_the_published_families_are_found_and_built():
    assert len(families.published()) == 79
    assert set(CASES) <= set(families.published())
    workload = families.published()["mxfp4_quantize"][0]
    assert [unsupported(kernel) for kernel in families.kernels(workload)] == [[]]
