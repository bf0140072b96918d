"""How often the memory study claims a gain on 20 simulated studies with no drift and no carry-over."""

import tempfile

import mindeye_mem as mm

claims = 0
for seed in range(20):
    trials = mm.simulate("null", seed=seed, image_size=8)
    settings = {"preset": "tiny", "memories": ["filter", "rr"], "seeds": 1, "pool": 100}
    with tempfile.TemporaryDirectory() as folder, mm.quiet():
        study = mm.compare(trials, folder, arms=["encoding"], **settings)
        if study.helps:  # the controls can only withdraw a claim, so they are trained only when there is one
            study = mm.compare(trials, folder, arms=["encoding", "other_run"], **settings)
    claims += study.helps
    print(seed, study.verdict, flush=True)
print(f"No evidence in {20 - claims} of 20 simulated null studies.")
