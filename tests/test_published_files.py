"""Other people's files as they really come: real CLIP, a pickle with foreign objects, and a timm config."""

import sys
import types

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache

import mindeye_mem as mm
from mindeye_mem.targets.encoders import load_codec, load_encoder
from mindeye_mem.targets.features import load_features
from mindeye_mem.train.warm import read_any_weights


def test_tokens_of_the_real_clip_are_open_clips_own():
    if not isinstance(
        try_to_load_from_cache("timm/vit_large_patch14_clip_224.openai", "open_clip_model.safetensors"), str
    ):
        pytest.skip("OpenAI's ViT-L/14 has not been downloaded")
    import open_clip
    from PIL import Image

    model, _, preprocess = open_clip.create_model_and_transforms("ViT-L-14-quickgelu", pretrained="openai")
    stimuli = mm.simulate(trials=4, voxels=1, image_size=224).stimuli
    with torch.no_grad():
        theirs = model.eval().visual.forward_intermediates(
            preprocess(Image.fromarray(stimuli.array[0]))[None],
            indices=1,
            normalize_intermediates=True,
            output_fmt="NLC",
        )
    embedding = theirs["image_features"]
    expected = torch.cat([embedding[:, None], theirs["image_intermediates"][0] @ model.visual.proj.detach()], 1)
    del model
    ours = load_encoder("ViT-L-14-quickgelu/openai")(stimuli.load(np.arange(1), 224))
    assert ours.shape == (1, 257, 768)
    tolerance = 0.05 if torch.cpu._is_avx512_bf16_supported() else 1e-4
    assert torch.allclose(ours, expected / embedding.norm(), atol=tolerance)


def test_objects_of_a_missing_package_are_passed_over(monkeypatch):
    package = types.ModuleType("absent_optimiser")
    package.Scaler = type("Scaler", (), {"__module__": package.__name__})
    scaler = package.Scaler()
    scaler.scale = torch.ones(1)
    with monkeypatch.context() as patched:
        patched.setitem(sys.modules, package.__name__, package)
        torch.save(
            {"model_state_dict": {"weight": torch.eye(2)}, "optimizer_state_dict": {"scaler": scaler}}, "last.pth"
        )
    assert read_any_weights("last.pth", trust=True)["weight"].equal(torch.eye(2))
    with pytest.raises(mm.InputError, match="--trust"):
        read_any_weights("last.pth")


def test_a_feature_network_gets_its_own_normalisation(monkeypatch):
    net = timm.create_model("test_resnet", features_only=True).eval()
    net.pretrained_cfg = net.pretrained_cfg | {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25)}
    inputs = []
    net.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    monkeypatch.setattr("mindeye_mem.targets.features.timm_network", lambda *_, **__: net)
    own = load_features("mine")
    own(torch.ones(1, 3, 112, 112))
    assert (inputs[0] == 2).all()
    assert own.key != load_features("mine", own_statistics=False).key


def test_the_real_vae_gives_a_picture_back():
    try:
        hf_hub_download("stabilityai/sdxl-vae", "diffusion_pytorch_model.safetensors")
    except OSError as error:
        pytest.skip(f"stabilityai/sdxl-vae cannot be downloaded: {error}")
    codec = load_codec("stabilityai/sdxl-vae", 128)
    pictures = mm.simulate(trials=4, voxels=1, image_size=128).stimuli.load(np.arange(1), 128)
    with torch.no_grad():
        latents = codec(pictures)
        errors = (codec.decode(latents) - pictures).abs()
    assert latents.shape == (1, 4, 16, 16)
    assert 0.3 < latents.std() < 2  # they are scaled as diffusion models expect
    assert errors.mean() < 0.02
