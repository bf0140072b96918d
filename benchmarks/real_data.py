"""Single-trial identification on real data, beside what scikit-learn alone can do. Nothing is tuned on test trials.

    python benchmarks/real_data.py [--bars FOLDER] [--only v4 miyawaki bars strong null] [--skip "Decoder small"]

V4 and Miyawaki are fetched. `--bars` names a study folder of Ingo Marquardt's pRF example (doi:10.5281/zenodo.1475439),
with a run column; each run is held out in turn. `strong` and `null` are simulated. It needs the `dev` extra.
Each decoder starts with an empty cache, so its seconds include describing the pictures.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import timm
import torch
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.preprocessing import StandardScaler

import mindeye_mem as mm
from mindeye_mem.targets.encoders import normalise
from mindeye_mem.targets.features import load_features


def pixels(trials):
    return trials.stimuli.load(np.arange(len(trials.stimuli)), 32).flatten(1).numpy()


@torch.no_grad()
def resnet_map(trials):
    """ResNet-18's map at stride 8, pooled to 4 x 4. Of seven feature sets, it served the peers best on V4."""
    net = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=[2]).eval()
    batches = np.array_split(np.arange(len(trials.stimuli)), len(trials.stimuli) // 100 + 1)
    maps = torch.cat([net(normalise(trials.stimuli.load(batch, 112)))[0] for batch in batches])
    return torch.nn.functional.adaptive_avg_pool2d(maps, 4).flatten(1).numpy()


def early_features(trials):
    """The pixels and Gabor energies that `tiny` reads, each standardised."""
    batches = np.array_split(np.arange(len(trials.stimuli)), len(trials.stimuli) // 100 + 1)
    net = load_features("none")
    return StandardScaler().fit_transform(torch.cat([net(trials.stimuli.load(batch, 64)) for batch in batches]))


def tuned_ridge(x, y, groups):
    """Ridge, with the penalty that predicts held-out groups best."""
    grid = {"alpha": x.var(0).sum() * np.logspace(-2, 4, 13)}
    folds = GroupKFold(min(4, len(set(groups))))
    return GridSearchCV(Ridge(), grid, cv=folds, scoring="neg_mean_squared_error").fit(x, y, groups=groups)


def ridge(x, y, groups, new, candidates):
    """Ridge from responses to features, scored by centred cosines."""
    return cosine_similarity(tuned_ridge(x, y, groups).predict(new), candidates)


def plain_encoding(x, y, groups, new, candidates):
    """Ridge from features to responses, scored by the likelihood under a shrunk noise covariance."""
    model = tuned_ridge(y, x, groups)
    precision, patterns = LedoitWolf().fit(x - model.predict(y)).precision_, model.predict(candidates)
    return new @ precision @ patterns.T - (patterns @ precision * patterns).sum(1) / 2


def peer(parts, describe, score):
    """Top-1 of one of the two above, on the principal components of what `describe` gives for the pictures."""
    train = mm.Trials(parts.train.recording, np.union1d(parts.train.rows, parts.valid.rows))
    scaler, candidates = StandardScaler().fit(train.betas), np.unique(parts.test.images)
    x, new = scaler.transform(train.betas), scaler.transform(parts.test.betas)
    seen, features = np.unique(train.images), describe(train)
    features = PCA(min(800, len(seen) - 1), svd_solver="full").fit(features[seen]).transform(features)
    groups = train.table["run"] if np.isin(candidates, seen).all() else train.images
    scores = score(x, features[train.images], groups, new, features[candidates])
    return {"top-1": (candidates[scores.argmax(1)] == parts.test.images).mean()}


def ours(parts, estimator):
    """Top-1, PixCorr, and how many answers had a probability of 0.7 to 0.9 and how many of those were right."""
    figures = estimator.fit(parts.train, parts.valid).evaluate(parts.test, "pixcorr")
    single = figures[figures["scored"] == "single trials"].set_index("metric")["value"]
    best = estimator.identify(parts.test, top=1)
    right = best["picture"].to_numpy() == [parts.test.stimuli.name(image) for image in parts.test.images]
    fairly_sure = best["probability"].between(0.7, 0.9).to_numpy()
    return {
        "top-1": single["brain_to_image_top1"],
        "PixCorr": single["pixcorr"],
        "low": figures["low"][0],
        "high": figures["high"][0],
        "sure": fairly_sure.sum(),
        "sure and right": right[fairly_sure].sum(),
    }


def splits(name, bars):
    if name in ("strong", "null"):
        return [mm.split(mm.simulate(name))]
    if name != "bars":
        return [mm.split(mm.fetch(name))]
    events = pd.read_csv(f"{bars}/events.tsv", sep="\t")
    tables = (events.assign(split=np.where(events["run"] == run, "test", "train")) for run in events["run"].unique())
    return [mm.split(mm.read(bars, events=table)) for table in tables]


def estimators(name):
    yield "Ridge tiny", mm.Ridge("tiny")
    yield "Encoding tiny", mm.Encoding("tiny")
    yield "Decoder tiny", mm.Decoder("tiny")
    yield "Decoder tiny, no history", mm.Decoder("tiny", memory="none")
    if name == "strong":
        yield "Ridge tiny, lag filter", mm.Ridge("tiny", lag_filter=True)
        yield "Decoder tiny, filter", mm.Decoder("tiny", memory="filter")
    if name in ("v4", "bars", "miyawaki"):
        yield "Encoding small", mm.Encoding("small")
    if name == "v4":
        yield "Ridge small", mm.Ridge("small")
        yield "Decoder small", mm.Decoder("small")
        yield "Decoder small, with views", mm.Decoder("small", views=7)


def decoders(name):
    for kind, describe in {"pixels": pixels, "tiny's features": early_features, "ResNet-18": resnet_map}.items():
        yield f"scikit-learn ridge, {kind}", partial(peer, describe=describe, score=ridge)
        yield f"plain encoding model, {kind}", partial(peer, describe=describe, score=plain_encoding)
    for decoder, estimator in estimators(name):
        yield decoder, partial(ours, estimator=estimator)


def measure(name, bars, skip):
    rows = []
    for parts in splits(name, bars):
        for decoder, work in decoders(name):
            if not skip & {decoder, decoder.split(", ")[-1]}:
                with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, XDG_CACHE_HOME=cache):
                    began = time.perf_counter()
                    rows.append({"decoder": decoder, **work(parts), "seconds": time.perf_counter() - began})
    how = {"top-1": "mean", "PixCorr": "mean", "sure": "sum", "sure and right": "sum", "seconds": "mean"}
    if name != "bars":  # whose four splits have an interval each
        how |= {"low": "mean", "high": "mean"}
    return pd.DataFrame(rows).groupby("decoder", sort=False).agg(how)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bars")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--skip", nargs="+", default=[])
    flags = parser.parse_args()
    for name in flags.only or ["v4", "miyawaki", *["bars"] * bool(flags.bars), "strong", "null"]:
        with mm.quiet():
            table = measure(name, flags.bars, set(flags.skip))
        print(f"\n{name}{' (simulated)' * (name in ('strong', 'null'))}\n{table.round(3).to_string()}", flush=True)
