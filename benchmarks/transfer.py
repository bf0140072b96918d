"""A simulated new subject with 300 trials: adapting from three others, against training from scratch and ridge."""

import pandas as pd

import mindeye_mem as mm


def score(decoder, trials, metric):
    return (
        decoder.evaluate(trials, ["pixcorr"], pool=100)
        .query("scored == 'single trials'")
        .set_index("metric")["value"][metric]
    )


rows = []
for seed in range(3):
    with mm.quiet():
        others = mm.split(
            mm.simulate("strong", subj=[1, 2, 3], seed=seed, image_size=16, drift=0, carry_over=0, noise=2)
        )
        source = mm.Decoder("tiny", memory="none", seed=seed, num_epochs=12).fit(others.train, others.valid)

        new = mm.simulate("strong", subj=4, seed=seed, image_size=16, drift=0, carry_over=0, noise=2)
        pool, _, test = mm.split(new, valid_fraction=0)
        train, valid, _ = mm.split(pool[:300], valid_fraction=0.2)
        plain = {"memory": "none", "seed": seed, "valid_interval": 5}
        warm = plain | {"init_from": source.path}
        methods = {
            "ridge": mm.Ridge("tiny"),
            "encoding model": mm.Encoding("tiny", memory="none"),
            "from scratch": mm.Decoder("tiny", **plain),
            "adapted, all weights": mm.Decoder("tiny", **warm),
            "adapted, input layer only": mm.Decoder("tiny", freeze="loaded", **warm),
        }
        for method, decoder in methods.items():
            decoder.fit(train, valid)
            rows.append({"method": method, "seed": seed})
            rows[-1] |= {metric: score(decoder, test, metric) for metric in ("brain_to_image_top1", "pixcorr")}
            print(rows[-1], flush=True)
print(
    pd.DataFrame(rows)
    .groupby("method", sort=False)[["brain_to_image_top1", "pixcorr"]]
    .agg(["mean", "min", "max"])
    .round(3)
    .to_string()
)
