"""The networks and losses against outputs of the reference scripts, in `golden/`."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import mindeye_mem as mm
from mindeye_mem._examples import small_vae
from mindeye_mem.eval.images import pixcorr
from mindeye_mem.importing.scripts import convert
from mindeye_mem.models import losses
from mindeye_mem.models.mindeye import MindEye
from mindeye_mem.targets.encoders import load_codec

GOLDEN = Path(__file__).parent / "golden"


def golden_weights(memory):
    weights = {}
    for name, shape in json.loads((GOLDEN / "state_dicts.json").read_text())[memory].items():
        x = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        x = x / np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else name.endswith("weight") + 0.1 * x
        weights[name] = torch.tensor(x, dtype=torch.float32)
    return weights


def run_network(weights, design, current, past):
    config, shapes, voxels, state = convert(weights, design, padding=0)
    net = MindEye(config, shapes).eval()
    net.load_state_dict(state)
    current, past = (torch.nn.functional.pad(torch.tensor(x), (0, shapes.voxels - voxels)) for x in (current, past))
    with torch.no_grad():
        return net(current, past, torch.ones(past.shape[:2], dtype=torch.bool), torch.zeros(len(past), dtype=int))


@pytest.mark.parametrize("design", ["reference", "compact"])
@pytest.mark.parametrize("memory", ["rr", "cat"])
def test_networks(memory, design):
    golden = np.load(GOLDEN / "models.npz")
    tokens, latents = run_network(golden_weights(memory), design, golden["current"], golden["past"])
    np.testing.assert_allclose(tokens, golden[f"{memory}_tokens"], atol=1e-4)
    np.testing.assert_allclose(latents, golden[f"{memory}_latents"], atol=1e-4)


def test_losses():
    golden = np.load(GOLDEN / "losses.npz")
    predicted, target = torch.tensor(golden["predicted"]), torch.tensor(golden["target"])
    logits, soft = predicted @ target.T / losses.TEMPERATURE, losses.soft_weights(target, losses.TEMPERATURE)
    mixed = torch.tensor(losses.mix_weights(np.arange(8), golden["perm"], golden["lam"]))
    for name, weights in {"bimixco": (mixed, mixed.T), "infonce": (torch.eye(8),) * 2, "softclip": (soft,) * 2}.items():
        assert losses.contrastive(logits, *weights).item() == pytest.approx(golden[name], abs=1e-4)
    assert [losses.soft_temperature(epoch, 5) for epoch in range(5)] == pytest.approx(golden["temperatures"])
    pictures = (torch.tensor(golden[name]) for name in ("images", "reconstructions"))
    assert pixcorr(*pictures, sizes=(425,)).mean() == pytest.approx(golden["pixcorr"], abs=1e-4)


@pytest.mark.parametrize(("memory", "preset"), [("rr", "compact"), ("cat", "reference")])
def test_import(cli, memory, preset):
    weights = golden_weights(memory)
    torch.save({"model_state_dict": weights, "lr_scheduler": {"anneal_func": Path().glob}, "epoch": 3}, "last.pth")
    command = ["import", "last.pth", "--preset", preset, "--vae", small_vae(), "--model_name", "old"]
    assert "--trust" in cli(*command, status=2)
    assert not Path("runs").exists()
    cli(*command, "--trust")

    betas = np.random.default_rng(0).normal(size=(16, 35)).astype(np.float32)
    padded = np.pad(betas, [(0, 0), (0, 5)])  # as the scripts do
    tokens, latents = run_network(weights, "reference", padded[15:], padded[None, 14::-1].copy())
    prediction = mm.load("runs/old").predict(mm.read(betas=betas)[15:])
    np.testing.assert_allclose(prediction.embedding, tokens, atol=1e-4)
    np.testing.assert_allclose(
        prediction.image, load_codec("vae", 224).net.decode(latents).sample.clamp(0, 1), atol=1e-3
    )
