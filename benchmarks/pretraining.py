"""Siamese pretraining on simulated studies: its masked error, and decoding when a tenth of the trials are labelled.

Each arm's learning rate is chosen on validation trials, and only that one is tested.
"""

import numpy as np
import pandas as pd

import mindeye_mem as mm


def top1(decoder, trials, kind="cosine_"):
    """By default the network's alone, which is all that pretraining can change."""
    figures = decoder.evaluate(trials, metrics=[], pool=100).query("scored == 'single trials'")
    return figures.set_index("metric")["value"][f"{kind}brain_to_image_top1"]


def with_few_labels(scenario, seed):
    """300 of the 3,000 trials keep their label for training and validation, and so do the test trials."""
    full = mm.simulate(scenario, seed=seed, image_size=16)
    events = full.table[["session", "run", "split"]].assign(stim_index=full.images)
    training = np.flatnonzero(events["split"] == "train")
    events.loc[np.random.default_rng(seed).permutation(training)[300:], "stim_index"] = None
    pictures = full.stimuli.load(np.arange(len(full.stimuli)), 16).numpy()
    return mm.split(mm.read(betas=full.betas, events=events, stimuli=pictures), valid_fraction=0.2)


rows = []
with mm.quiet():
    for scenario, seed in [("null", 0), ("strong", 0), ("strong", 1), ("strong", 2)]:
        train, valid, test = with_few_labels(scenario, seed)
        pretrained = mm.Pretrainer("tiny", seed=seed).fit(train, valid)
        print(scenario, seed, pretrained.evaluate(test)[["metric", "value", "low", "high"]].round(3), flush=True)
        arms = {"none": {"memory": "none"}, "filter": {"memory": "filter"}}
        for mode in ("frozen", "finetune", "scratch"):
            arms[f"siamese, {mode}"] = {"memory": "siamese", "pretrained": pretrained.path, "pretrained_mode": mode}
        for arm, settings in arms.items() if scenario == "strong" else ():
            decoders = [
                mm.Decoder("tiny", seed=seed, max_lr=rate, valid_interval=5, **settings) for rate in (1e-2, 2e-3)
            ]
            best = max((decoder.fit(train, valid) for decoder in decoders), key=lambda decoder: top1(decoder, valid))
            scores = {"top1": top1(best, test), "joined": top1(best, test, "")}
            rows.append({"arm": arm, "seed": seed, "max_lr": best.settings["max_lr"], **scores})
            print(rows[-1], flush=True)
print(pd.DataFrame(rows).groupby("arm", sort=False)[["top1", "joined"]].agg(["mean", "min", "max"]).round(3))
