"""Name the likely cause of a wrong attention result, by finding what the first wrong row equals."""

import math
from collections.abc import Iterator

import torch

from autograder.exercises.attention import problem
from autograder.exercises.attention.problem import SCALE, TILE
from autograder.exercises.spec import Shape, Tensors

_UNEXPLAINED = 0.1  # the share of a row's error that a cause may leave


def diagnose(tensors: Tensors, shape: Shape) -> str | None:
    got = tensors["Out"].double()
    expected = problem.attention(tensors, shape, slice(None))["Out"]
    wrong = ~_close(got, expected, shape)
    if not wrong.any():
        return None
    head, token = wrong.nonzero()[0].tolist()
    row = got[head, token]
    if not row.isfinite().all():
        return _OUT_OF_RANGE.get(shape.get("_scores", ""))
    for candidate, cause in _explanations(tensors, shape, head, token):
        if (row - candidate).norm() < _UNEXPLAINED * (row - expected[head, token]).norm():
            return f"Query {token} of head {head} {cause}"
    return None


def diagnose_weights(tensors: Tensors, shape: Shape) -> str | None:
    got = tensors["Out"].double()
    if not got.isfinite().all():
        return _OUT_OF_RANGE.get(shape.get("_scores", ""))
    products = problem.products(tensors, shape, slice(None))["Out"]
    for scale, cause in [(1, "were not scaled"), (TILE**-0.5, "lack the log2(e) in `SCALE`")]:
        if _close(got, (products * scale * math.log(2)).softmax(-1), shape).all():
            return f"These are the weights of scores that {cause}."
    if not _close(got.sum(-1), torch.tensor(1.0), shape).all():
        return (
            "Rows do not sum to 1, so `total[0]` is not the sum of the weights that were stored. "
            "Rounding also loses weights if the reference is far above the scaled scores."
        )
    return None


_OUT_OF_RANGE = {
    "rising": (
        "In this case scores climb from block to block. A weight overflows if the reference does "
        "not follow them."
    ),
    "peaked": (
        "In this case one score of each row is about 200 above the rest. Its weight overflows "
        "unless the reference is the largest of all the row's scores."
    ),
    "very negative": (
        "In this case every score is near -200. All of a row's weights underflow unless its "
        "reference comes from its own visible scores."
    ),
}


def _close(got: torch.Tensor, expected: torch.Tensor, shape: Shape) -> torch.Tensor:
    allowed = problem.tolerance(shape)
    return ((got - expected).abs() <= allowed.absolute + allowed.relative * expected.abs()).all(-1)


def _explanations(
    tensors: Tensors, shape: Shape, head: int, token: int
) -> Iterator[tuple[torch.Tensor, str]]:
    """What that row would be under each common slip, with words for it."""
    q, k, v = (operand[0] for operand in problem.operands(tensors, slice(head, head + 1)))
    query, visible = q[token], int(problem.visible_keys(shape)[token])
    scores = k[:visible] @ query * SCALE

    if visible > TILE:
        for threshold in (0, 8):
            yield (
                _online(scores, v[:visible], threshold, correct_output=False),
                "is what comes out when the correction is skipped: its reference moved, and the "
                "output of the earlier blocks was not multiplied by the factor.",
            )
            yield (
                _online(scores, v[:visible], threshold, correct_total=False),
                "was divided by a total that was not multiplied by the factor when the reference "
                "moved.",
            )

    own = head // (len(tensors["Q"]) // len(tensors["K"]))
    for other, (keys, values) in enumerate(zip(tensors["K"], tensors["V"], strict=True)):
        if other != own and visible:
            yield (
                _mix(keys[:visible].double() @ query * SCALE, values[:visible].double()),
                f"was computed with KV head {other}, and belongs to KV head {own}. The heads of a "
                "group are neighbours.",
            )

    padding = (0, 0, 0, -len(k) % TILE)
    k, v = (torch.nn.functional.pad(operand, padding) for operand in (k, v))
    if len(k) > visible == shape.get("kv_len"):
        yield (
            _mix(k @ query * SCALE, v),
            "is what comes out when the padding of the last block is not masked.",
        )
    count, prefix = _closest_prefix(k @ query * SCALE, v, tensors["Out"][head, token].double())
    if count != visible:
        yield prefix, _wrong_mask(shape, token, count, visible)
    if visible == len(v) == TILE:
        weights = (scores - scores.max()).exp2()
        yield v @ weights / weights.sum(), "is its weights times V transposed. See `transB`."


def _mix(scores: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    weights = (scores - scores.max()).exp2()
    return weights @ values / weights.sum()


def _online(
    scores: torch.Tensor,
    values: torch.Tensor,
    threshold: float,
    correct_output: bool = True,
    correct_total: bool = True,
) -> torch.Tensor:
    reference, total, output = float(scores[:TILE].max()), 0.0, torch.zeros_like(values[0])
    for block, block_values in zip(scores.split(TILE), values.split(TILE), strict=True):
        peak, factor = float(block.max()), 1.0
        if peak > reference + threshold:
            reference, factor = peak, 2 ** (reference - peak)
        weights = (block - reference).exp2()
        total = total * (factor if correct_total else 1) + float(weights.sum())
        output = output * (factor if correct_output else 1) + weights @ block_values
    return output / total


def _closest_prefix(
    scores: torch.Tensor, values: torch.Tensor, row: torch.Tensor
) -> tuple[int, torch.Tensor]:
    """The number of leading keys, possibly none, whose attention is nearest to `row`."""
    weights = (scores - scores.max()).exp2()[:, None]
    prefixes = (weights * values).cumsum(0) / weights.cumsum(0)
    prefixes = torch.cat([torch.zeros_like(values[:1]), prefixes])
    count = int((prefixes - row).square().sum(1).argmin())
    return count, prefixes[count]


def _wrong_mask(shape: Shape, token: int, count: int, visible: int) -> str:
    kv_len = shape.get("kv_len", TILE)
    if count == 0:
        return (
            f"is all zeros, and should see {visible} keys. Either they were all masked, or K and V "
            "were loaded from outside the tensor, such as a KV head that does not exist."
        )
    seen = f"sees {count} of the keys, and should see {visible}."
    if count > kv_len:
        return f"{seen} The zeros that pad the last block were not masked."
    if shape.get("causal") and count == token + 1:
        return f"{seen} That is a mask aligned top-left; the last query must see the last key."
    if token > 0 and shape.get("kv_heads", shape["heads"]) < shape["heads"]:
        return f"{seen} Query 0 is right. Which token does the mask think is in this row?"
    if abs(count - visible) == 1:
        return f"{seen} The mask is off by one: a query sees its own token and no later one."
    if count % TILE == 0 or count == kv_len:
        kind = "skipped" if count < visible else "taken as whole"
        return f"{seen} A block that is partly visible was {kind}."
    return seen
