"""What is asked of each run in `runs/format-N-designs.tar.xz`. Its `expected.npz` has that release's answers."""

import numpy as np

import mindeye_mem as mm

IN_BOTH = [
    *("mindeye2", "attention", "siamese", "filtered-ridge", "standardised", "two-decoders", "two-encodings"),
    *("pretraining", "generator", "corrector", "cross-validation"),
]
OF_A_COLUMN = ["labels", "angles", "values", "two-labels"]
STORED = {
    2: [*IN_BOTH, "reference", "compact", "imported", "reduced-ridge", "two-ridges"],
    3: [*IN_BOTH, *OF_A_COLUMN, "library", "memory-study/arms/filter-seed0"],
}


def answers(name):
    """Arrays by name, for the run or result in the folder `name`."""
    if name == "cross-validation":
        return {"table": mm.table([name]).filter(regex="^(?!.* (low|high)$)").select_dtypes("number").to_numpy(float)}
    run = mm.load(name)
    if name == "pretraining":
        return {"errors": run.evaluate(mm.load("siamese").split().test)["value"]}
    if name in ("generator", "corrector"):
        return {"pictures": run.generate(mm.load("attention").split().test[:3])}
    if name == "imported":
        prediction = run.predict(mm.read(betas=np.sin(np.arange(560.0)).reshape(16, 35))[15:])
        return {"embedding": prediction.embedding[:, :4], "image": prediction.image[..., ::8, ::8]}
    test = run.split().test
    prediction = run.predict(test)
    if name in OF_A_COLUMN:
        return {
            "decoded": prediction.select_dtypes("number").to_numpy(float),
            "scores": run.evaluate(test)[["value", "low", "high", "chance"]].to_numpy(float),
            "r2": run.r2(1, test),
        }
    found = run.identify(test, top=2)
    return {
        "embedding": prediction.embedding,
        "image": prediction.image,
        "score": found["score"],
        "probability": found["probability"],
    }
