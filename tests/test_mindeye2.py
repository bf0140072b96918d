"""MindEye2 against its original code's outputs, in `golden/`, and from import to pictures, on random weights."""

import json
import re
import zlib
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

import mindeye_mem as mm
from mindeye_mem._examples import small_clip, small_unclip, small_vae
from mindeye_mem.generation import renderer, unclip
from mindeye_mem.importing.api import _from_mindeye2
from mindeye_mem.mindeye2.prior import alpha_bars, buckets, sample_tokens
from mindeye_mem.models.build import build_network
from mindeye_mem.settings.methods import ImportConfig
from mindeye_mem.targets.encoders import empty_vae

GOLDEN = Path(__file__).parent / "golden"
FILES = json.loads((GOLDEN / "mindeye2.json").read_text())
VALUES = {name: torch.from_numpy(array) for name, array in np.load(GOLDEN / "mindeye2.npz").items()}


def golden_weights(name):
    weights = {}
    for key, shape in FILES[name]["shapes"].items():
        x = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
        x = x / np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else key.endswith(("weight", ".g")) + 0.1 * x
        weights[key] = VALUES[key] if key in FILES[name]["computed"] else torch.tensor(x, dtype=torch.float32)
    return weights


def vae_in_original_names(widths):
    renames = {
        r"up_blocks\.(\d)": lambda found: f"up.{3 - int(found[1])}",
        r"down_blocks": "down",
        r"mid_block\.resnets\.(\d)": lambda found: f"mid.block_{int(found[1]) + 1}",
        r"mid_block\.attentions\.0": "mid.attn_1",
        r"resnets": "block",
        r"samplers\.0": "sample",
        r"conv_shortcut": "nin_shortcut",
        r"conv_norm_out": "norm_out",
        r"group_norm": "norm",
        r"to_out\.0": "proj_out",
        r"to_([qkv])": r"\1",
    }
    state = {}
    for name, tensor in empty_vae(widths, 1).state_dict().items():
        for old, new in renames.items():
            name = re.sub(old, new, name)
        shape = (*tensor.shape, 1, 1) if tensor.ndim == 2 else tensor.shape
        state[f"first_stage_model.{name}"] = torch.randn(shape) / tensor[0].numel() ** 0.5
    return state


def assert_golden(found, name, tolerance=1e-4):
    torch.testing.assert_close(found, VALUES[name], atol=tolerance, rtol=0)


def test_the_heads_and_the_prior(cli):
    torch.save({"model_state_dict": golden_weights("small"), "epoch": 150}, "last.pth")
    cli("import", "last.pth")
    net, brain = mm.load("runs/imported-mindeye2-1")._fitted.network, VALUES["backbone_tokens"]
    window = torch.nn.functional.pad(VALUES["voxels"], (0, 14)), torch.zeros(2, 0, 64), torch.zeros(2, 0, dtype=bool)
    tokens, latent = net(*window, torch.zeros(2))
    assert_golden(net.brain_tokens(net.state(*window, torch.zeros(2))), "backbone_tokens")
    assert_golden(tokens, "retrieval_tokens")
    assert_golden(latent, "blurry_latent")
    assert_golden(net.prior(VALUES["prior_noisy"], VALUES["prior_t"].long(), brain), "prior_clean")
    assert_golden(sample_tokens(net.prior, brain, iter(VALUES["prior_noise"])), "prior_sample")
    assert_golden(buckets(torch.arange(513)).float(), "prior_buckets", 0)
    assert_golden(torch.tensor(alpha_bars()), "diffusion_prior.noise_scheduler.alphas_cumprod", 1e-6)


def test_the_unet_and_its_sampler():
    torch.save({"state_dict": golden_weights("unclip_small") | vae_in_original_names([32, 32, 64, 64])}, "unclip.ckpt")
    folder, cpu = unclip.converted_unclip("unclip.ckpt", Path("cache")), torch.device("cpu")
    with patch.object(unclip, "read_any_weights", side_effect=AssertionError("converted twice")):
        assert unclip.converted_unclip("unclip.ckpt", Path("cache")) == folder
    unet = unclip.Unclip(folder, cpu).unet
    inputs = (VALUES[f"unet_{name}"] for name in ("latent", "t", "tokens"))
    assert_golden(unclip.predicted_noise(unet, *inputs), "unet_output")
    draws = unclip.Draws(*(VALUES[f"unclip_{name}"] for name in ("z", "negative", "noise", "offset")))
    assert_golden(unclip.sample_latents(unet, VALUES["prior_sample"], draws, steps=6), "unclip_latent", 1e-3)
    assert_golden(unclip.euler_scheduler(38, cpu).sigmas, "unclip_sigmas_38")
    assert_golden(unclip.euler_scheduler(38, cpu).timesteps, "unclip_t_38", 0)

    next(folder.glob("vae/*.safetensors")).unlink()
    with pytest.raises(mm.InputError, match="Cannot read"):
        unclip.Unclip(folder, cpu)


def test_names_and_counts_at_the_published_size():
    shapes = FILES["full"]["shapes"]
    with torch.device("meta"):
        original = {name: torch.empty(shape) for name, shape in shapes.items()}
        found = _from_mindeye2(original, ImportConfig())
        net = build_network(found.settings, {"shapes": vars(found.shapes)})
    net.load_state_dict(found.weights, assign=True)
    left_out = sum(original[name].numel() for name in shapes if re.search(r"mixer|b_maps|0\.0\.rotary", name))
    padding = 4096 * (found.shapes.voxels - 15_724)
    assert sum(p.numel() for p in net.parameters()) + left_out - padding == FILES["full"]["parameters"]
    published = mm.Decoder("compact", design="mindeye2").get_params()
    for name in ("input_width", "prior_blocks", "prior_heads", "image_size"):
        assert getattr(found.settings, name) == published[name]


def test_several_subjects_are_known_by_their_voxels(cli):
    weights = {name: tensor for name, tensor in golden_weights("small").items() if not re.search(r"\.b[lnu_]", name)}
    for number, voxels in enumerate([14_278, 12_682]):
        weights |= {
            f"ridge.linears.{number}.weight": torch.ones(40, voxels),
            f"ridge.linears.{number}.bias": torch.ones(40),
        }
    torch.save({"model_state_dict": weights, "lr_scheduler": Path().glob}, "last.pth")
    assert "--trust" in cli("import", "last.pth", status=2)
    assert "--padding" in cli("import", "last.pth", "--trust", "--padding", 5, status=2)
    cli("import", "last.pth", "--trust", "--model_name", "several")
    decoder = mm.load("runs/several")
    assert decoder._fitted.scaler.subjects == [2, 7]
    trials = mm.read(betas=np.ones((2, 12_682), np.float32), subj=7)
    assert decoder.predict(trials).embedding.shape == (2, 12, 156)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: {f"voxel2clip.{name}": tensor for name, tensor in weights.items()}, "MindEye1"),
        (lambda weights: {name: tensor for name, tensor in weights.items() if "to_kv" not in name}, "Cannot read"),
    ],
)
def test_other_files_are_refused(cli, change, cause):
    torch.save({"model_state_dict": change(golden_weights("small"))}, "last.pth")
    assert cause in cli("import", "last.pth", status=2)
    assert not Path("runs").exists()


@pytest.fixture
def imported(cli):
    """An imported run for subjects 1 and 2, with 16 tokens of width 32 and a 4 x 4 latent, and a study of subject 1."""
    clip, vae = small_clip(), small_vae()
    cli(
        "simulate", "--out", "study", "--trials", 160, "--voxels", 50, "--image_size", 8, "--drift", 0.5, "--noise", 0.5
    )
    sizes = {156: 32, 312: 64, 624: 128, 1248: 256, 1872: 512, 12: 16, 52: 16, 104: 32, 3: 2, 3136: 64}
    weights = {
        name: tensor
        if "bupsampler" in name
        else tensor.new_empty([sizes.get(n, n) for n in tensor.shape]).normal_(0, 0.2)
        for name, tensor in golden_weights("small").items()
    }
    weights |= {"ridge.linears.1.weight": torch.randn(40, 200), "ridge.linears.1.bias": torch.randn(40)}
    torch.save({"model_state_dict": weights}, "last.pth")
    cli("import", "last.pth", "--image_encoder", clip, "--vae", vae, "--model_name", "imported")
    return ["--init_from", "runs/imported", "--data_path", "study", "--feature_net", "none"]


def test_a_memory_starts_at_the_same_predictions(cli, imported):
    cli("train", *imported, "--memory", "filter", "--max_steps", 1, "--max_lr", 1e-12, "--model_name", "remembering")
    trials = mm.read("study")[:20]
    before, after = (mm.load(f"runs/{name}").predict(trials) for name in ("imported", "remembering"))
    np.testing.assert_allclose(after.embedding, before.embedding, atol=1e-6)
    np.testing.assert_allclose(after.image, before.image, atol=1e-5)


@pytest.mark.draws
def test_a_new_subject_and_the_memory_study(cli, imported):
    cli("simulate", "--out", "new", "--trials", 100, "--voxels", 70, "--image_size", 8)
    cli("train", *imported, "--data_path", "new", "--freeze", "loaded", "--max_steps", 2, "--model_name", "adapted")
    before, after = (mm.load(f"runs/{name}")._fitted.network for name in ("imported", "adapted"))
    assert after.tokens.weight.equal(before.tokens.weight)
    assert after.memory.input.subject["1"].in_features == 128
    arms = ["--memories", "filter", "--arms", "ridge", "--seeds", 1]
    assert "filter" in cli("compare", *imported, *arms, "--max_steps", 2)


def test_generate_continues_and_ignores_the_batch(cli, imported):
    rendering = ["--unclip", small_unclip(token_width=32), "--render_size", 32, "--sample_steps", 2]
    command = ["runs/imported", "--data_path", "study", "--subj", 1, *rendering]
    assert "Cannot read" in cli("generate", *command, "--unclip", "missing.ckpt", "--out", "none", status=2)
    assert "--encoding" in cli("generate", *command, "--best_of", 2, "--out", "none", status=2)
    calls = []

    def counting(unet, tokens, *more, **options):
        calls.append(len(tokens))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return unclip.sample_latents(unet, tokens, *more, **options)

    with patch.object(renderer, "sample_latents", counting):
        cli("generate", *command, "--render_batch", 4, "--out", "pictures", status=130)
        cli("generate", *command, "--render_batch", 64, "--out", "pictures")
    test = mm.split(mm.read("study")).test
    assert calls[3] == len(test) - 8
    assert {path.name for path in Path("pictures").iterdir()} >= {"blur", "sample", "blend", "grid.png"}

    def made(trials, cache, batch):
        decoder = mm.load("runs/imported", cache_dir=cache)
        return mm.Renderer(decoder, unclip="unclip", render_size=32, render_batch=batch).generate(
            trials, sample_steps=2
        )

    np.testing.assert_allclose(made(test[2:3], "alone", 1), made(test[:4], "together", 4)[2:3], atol=2.1 / 255)
    cli("train", "--data_path", "study", "--preset", "tiny", "--design", "encoding", "--model_name", "encoding")
    choosing = ["--best_of", 2, "--encoding", "runs/encoding", "--average_repeats", "--render_batch", 64]
    assert "Blend" in cli("eval", *command, *choosing, "--metrics", "pixcorr", "--out", "scores")


def test_the_priors_samples_identify_held_out_pictures():
    train, _, test = mm.split(
        mm.simulate(trials=1000, voxels=200, image_size=8, repeats=1, drift=0.5), valid_fraction=0
    )
    decoder = mm.Decoder("tiny", design="mindeye2", max_steps=300).fit(train)
    fitted = decoder._fitted
    states = fitted.network.state(*fitted.windows(test).gather(np.arange(len(test))))
    samples = renderer.prior_samples(fitted.network, states, np.random.default_rng(0).spawn(len(test)))
    nearest = torch.cdist(
        samples.flatten(1), fitted.true_tokens(test.stimuli, test.images)[test.images].flatten(1).float()
    ).argmin(1)
    print(top1 := (nearest == torch.arange(100)).float().mean())
    assert top1 > 0.2  # of 100
