from tests.evidence import everyday


def test_the_families_set_aside_are_those_of_the_first_draw():
    assert " ".join(everyday.SET_ASIDE_FAMILIES) == (
        "argmax channels_last cross_entropy gemv grey heat_3d histogram max_pool quantise scan "
        "scatter_add small_products sparse_product"
    )
    assert (len(everyday.FAMILIES), len(everyday.SET_ASIDE)) == (39, 30)
    assert not everyday.SET_ASIDE.keys() & everyday.CALIBRATION.keys()
