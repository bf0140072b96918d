"""Jobs that are killed, signalled, short of disk or spread over ranks.

Children come from a fork server that has imported the package, which saves seconds for each.
"""

import gc
import json
import multiprocessing
import os
import random
import resource
import signal
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import skip_drawing

from mindeye_mem._examples import small_clip
from mindeye_mem.cli import main
from mindeye_mem.train.checkpoint import Checkpoints
from mindeye_mem.weights import read_weights

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "mindeye_mem.commands",
        "accelerate",
        "torch._dynamo",
        "torch.distributed.fsdp",
        "open_clip",
        "diffusers.models.unets",
        "test_cluster",
    ]
)
KILLS = int(os.environ.get("MINDEYE_MEM_KILLS", "4"))


def child(arguments, environment, folder, file_limit):
    gc.freeze()
    os.chdir(folder)
    os.environ |= environment
    torch.set_num_threads(1)
    skip_drawing(pytest.MonkeyPatch())
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    with Path(f"rank{environment.get('RANK', 0)}.err").open("w", buffering=1) as sys.stderr:
        status = main(arguments)
        sys.exit(status or 9 * torch.distributed.is_initialized())  # a finished job has left its process group


@pytest.fixture
def launch():
    started = []

    def start(*arguments, ranks=1, file_limit=0, **environment):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
        for rank in range(ranks):
            place = meeting | {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(ranks)}
            values = dict(os.environ) | environment | (place if ranks > 1 else {})
            started.append(
                FORKS.Process(target=child, args=(list(map(str, arguments)), values, Path.cwd(), file_limit))
            )
            started[-1].start()
        return started[-ranks:]

    yield start
    for process in started:
        process.kill()


def statuses(processes):
    for process in processes:
        process.join(180)
    return [process.exitcode for process in processes]


def wait_until(condition, processes):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline and all(p.is_alive() for p in processes), Path("rank0.err").read_text()
        time.sleep(0.0005)


def saved_step(name):
    return max((int(path.name[5:13]) for path in Path("runs", name).glob("checkpoints/step-*")), default=0)


def log(name):
    rows = map(json.loads, Path("runs", name, "log.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if key != "seconds_per_step"} for row in rows]


def assert_same(first, second, tolerance=0.0):
    """All that decides an answer: the network, the linear models, and the weights that join them."""
    files = [{path.name for path in Path("runs", name).glob("*.safetensors")} for name in (first, second)]
    assert files[0] == files[1]
    for file in files[0]:
        a, b = (read_weights(Path("runs", name, file)) for name in (first, second))
        allowed = 10 * tolerance if file == "join.safetensors" else tolerance
        torch.testing.assert_close(a, b, atol=allowed, rtol=0, msg=lambda message, file=file: f"{file}: {message}")
    for row, other in zip(log(first), log(second), strict=True):
        assert row == pytest.approx(other, abs=10 * tolerance, rel=0)


def frozen_in_a_save(process):
    """Stop the process, and leave it stopped if that caught it in the middle of a save."""
    if not any(Path("runs/killed").glob("checkpoints/.partial-*")):
        return False
    os.kill(process.pid, signal.SIGSTOP)
    time.sleep(0.05)
    if not (caught := any(Path("runs/killed").glob("checkpoints/.partial-*"))):
        os.kill(process.pid, signal.SIGCONT)
    return caught


def test_kill_9_at_random_moments(launch, quick):
    command = ["train", *quick, "--num_epochs", 3 * KILLS + 6, "--ckpt_steps", 4, "--ema", "--resume_from_ckpt"]
    assert statuses(launch(*command, "--model_name", "unbroken")) == [0]
    rng, during_saves = random.Random(0), 0
    for kill in range(KILLS):
        start, job = saved_step("killed"), launch(*command, "--model_name", "killed")
        wait_until(lambda start=start: saved_step("killed") > start, job)
        time.sleep(rng.uniform(0, 0.05))
        if kill % 2:
            wait_until(lambda job=job: frozen_in_a_save(job[0]), job)
        job[0].kill()
        assert statuses(job) == [-signal.SIGKILL]
        during_saves += any(Path("runs/killed").glob("checkpoints/.partial-*"))
    assert statuses(launch(*command, "--model_name", "killed")) == [0]
    assert during_saves >= KILLS // 2
    assert_same("unbroken", "killed")


@pytest.mark.parametrize("task", ["pretrain", "train --design mindeye2", "train --image_encoder wide"])
def test_other_tasks_resume_exactly(launch, study, task):
    small_clip("wide", outputs=512)  # tokens that are learned in their principal coordinates
    command = [*task.split(), "--data_path", study, "--preset", "tiny", "--max_steps", 40, "--ckpt_steps", 7]
    job = launch(*command, "--model_name", "stopped")
    wait_until(lambda: saved_step("stopped"), job)
    job[0].terminate()
    assert statuses(job) == [75]
    for name in ("stopped", "unbroken"):
        assert statuses(launch(*command, "--model_name", name, "--resume_from_ckpt")) == [0]
    assert_same("unbroken", "stopped")


@pytest.mark.parametrize(
    ("flags", "environment"),
    [
        ("--memory rr --views 1 --batch_size 155", {}),
        ("--memory filter --grad_accum 2 --use_image_aug", {}),
        ("--memory rr --ema --clip_grad_norm 1 --input_width 128 --memory_width 160", {"ACCELERATE_USE_FSDP": "true"}),
    ],
)
def test_two_ranks_match_one(launch, quick, flags, environment):
    """Both loss phases, odd batches and an uneven last one. Then a job goes from two ranks to one, and back."""
    command = ["train", *quick, *flags.split(), "--dropout", 0, "--max_lr", 1e-3, "--num_epochs", 6, "--ckpt_steps", 1]
    assert statuses(launch(*command, "--model_name", "one")) == [0]
    assert statuses(launch(*command, "--model_name", "two", ranks=2, **environment)) == [0, 0]
    assert_same("one", "two", 1e-4)

    command += ["--model_name", "mixed", "--resume_from_ckpt"]
    for ranks in (2, 1):
        start, job = saved_step("mixed"), launch(*command, ranks=ranks, **environment)
        wait_until(lambda start=start: saved_step("mixed") > start + 2, job)
        os.kill(job[-1].pid, signal.SIGUSR1)
        assert statuses(job) == [75] * ranks
        assert f"after step {saved_step('mixed')} " in Path("rank0.err").read_text()
    assert statuses(launch(*command, ranks=2, **environment)) == [0, 0]
    assert_same("one", "mixed", 1e-4)


def test_a_killed_rank_and_a_second_job(launch, cli, quick):
    command = ["train", *quick, "--num_epochs", 10_000, "--ckpt_steps", 5, "--model_name", "a", "--resume_from_ckpt"]
    job = launch(*command, ranks=2)
    wait_until(lambda: saved_step("a"), job)
    assert "Another job is running" in cli(*command, status=2)
    job[1].kill()
    assert statuses(job) == [1, -signal.SIGKILL]
    assert "Lost contact with another rank" in Path("rank0.err").read_text()
    assert Checkpoints(Path("runs/a/checkpoints")).latest()[1]["step"] == saved_step("a")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_failed_save_and_a_truncated_checkpoint(launch, cli, quick, ranks):
    command = ["train", *quick, "--num_epochs", 20, "--ckpt_steps", 3, "--model_name", "a", "--resume_from_ckpt"]
    job = launch(*command)
    wait_until(lambda: saved_step("a") >= 6, job)
    os.kill(job[0].pid, signal.SIGINT)
    assert statuses(job) == [75]
    before = sorted(Path("runs/a/checkpoints").iterdir())

    assert statuses(launch(*command, ranks=ranks, file_limit=50_000)) == [1] * ranks  # writes fail as on a full disk
    assert "checkpoint could not be saved" in Path(f"rank{ranks - 1}.err").read_text()
    assert sorted(Path("runs/a/checkpoints").iterdir()) == before

    os.truncate(before[-1] / "state.safetensors", 1000)
    assert "max_lr: was 0.01, now 0.5" in cli(*command, "--max_lr", 0.5, status=2)
    printed = cli(*command)
    assert "truncated or corrupt" in printed
    assert f"from step {int(before[0].name[5:])} " in printed
    assert [row["epoch"] for row in log("a")] == list(range(1, 21))


def test_a_loss_that_is_not_finite_stops_every_rank(launch, quick):
    assert statuses(launch("train", *quick, "--max_lr", 1e30, "--ckpt_steps", 1, "--model_name", "a", ranks=2)) == [
        1,
        1,
    ]
    assert all("not finite" in Path(f"rank{rank}.err").read_text() for rank in (0, 1))
    state = read_weights(Checkpoints(Path("runs/a/checkpoints")).latest()[0] / "state.safetensors")
    assert all(np.isfinite(tensor.numpy()).all() for name, tensor in state.items() if name.startswith("model."))


def test_changed_data_are_refused_on_resume(cli, study, quick):
    cli("train", *quick, "--model_name", "a", "--milestones", 1)
    assert Path("runs/a/checkpoints/step-00000006-epoch-1").exists()
    np.save("other.npy", np.load(study / "betas.npy") + 1)
    assert "betas: was" in cli(
        "train", *quick, "--model_name", "a", "--resume_from_ckpt", "--betas", "other.npy", status=2
    )


def test_two_ranks_match_one_in_the_other_tasks(launch, cli, study, quick):
    cli("train", *quick, "--design", "ridge", "--model_name", "decoder")
    plain = ["--feature_net", "none", "--n_samples_save", 0, "--batch_size", 7]
    commands = {
        "pretrain": ["pretrain", "--data_path", study, "--preset", "tiny", "--batch_size", 7],
        "mindeye2": ["train", *quick, "--design", "mindeye2", "--memory", "filter", "--batch_size", 7],
        "narrowed": ["train", *quick, "--image_encoder", small_clip(outputs=512), "--dropout", 0],
        "flow": ["train-generator", "runs/decoder", "--width", 32, "--align_weight", 0, *plain],
        "corrector": ["train-corrector", "runs/flow1", "--width", 8, *plain],
    }
    for name, command in commands.items():
        for ranks in (1, 2):
            job = launch(*command, "--max_steps", 4, "--max_lr", 1e-4, "--model_name", f"{name}{ranks}", ranks=ranks)
            assert statuses(job) == [0] * ranks, Path("rank0.err").read_text()
        assert_same(f"{name}1", f"{name}2", 1e-4)


def test_ranks_share_the_subjects(launch, cli):
    cli("simulate", "--out", "three", "--trials", 150, "--voxels", 20, "--image_size", 8, "--subj", 1, 2, 3)
    command = [
        "train",
        "--data_path",
        "three",
        "--subj",
        "1",
        "2",
        "3",
        "--preset",
        "tiny",
        "--design",
        "encoding",
        "--model_name",
    ]
    assert statuses(launch(*command, "one")) == [0]
    assert statuses(launch(*command, "two", ranks=2)) == [0, 0]
    assert Path("runs/one/linear.safetensors").read_bytes() == Path("runs/two/linear.safetensors").read_bytes()
