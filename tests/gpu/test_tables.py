from tools.bench import card


def test_the_table_gives_rates_ratios_and_failures():
    def job(speed):
        return {
            "exercise": "hopper.cluster",
            "shape": {"M": 1000, "N": 1000, "K": 1000, "dtype": "float16"},
            "seconds": 4e-6,
            "spread": 0.01,
            "rivals": {"torch.mm": {"seconds": 4e-6 * speed}},
        }

    jobs = {"hopper.a": job(1), "hopper.b": job(4), "hopper.c": {"error": "wrong"}}
    text = card.table({"card": {"name": "Fake"}, "date": "today", "jobs": jobs})
    assert "| hopper.b | 4.0 ± 1.0% | 500 | 4.000 x torch.mm |" in text
    assert "float16 is 2.0000 x torch.mm" in text
    assert "2 of 3 kernels gave the right results. `hopper.c` failed." in text
