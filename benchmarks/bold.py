"""From raw human BOLD to the bar that was shown, with each quarter of the trials held out in turn."""

import os
import tempfile
from pathlib import Path

import numpy as np

import mindeye_mem as mm

QUARTERS = [["run=1", "onset<215"], ["run=1", "onset>215"], ["run=2", "onset<199"], ["run=2", "onset>199"]]

source = Path(os.environ["MINDEYE_MEM_TEST_DATA"], "data/bars_bids")
hits = []
for rows in QUARTERS:
    with tempfile.TemporaryDirectory() as folder, mm.quiet():
        train, valid, test = mm.split(mm.betas(source, folder, test_rows=rows))
        decoder = mm.Encoding("tiny").fit(train, valid)
        best = decoder.identify(test, gallery=source / "stimuli", top=1)["picture"]
        hits += list(best.to_numpy() == test.table["stim_file"].to_numpy())
print(f"Bars, tiny encoding model: {np.mean(hits):.1%} of {len(hits)}")
