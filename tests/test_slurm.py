"""The shipped templates under a real Slurm. Opt in with MINDEYE_MEM_SLURM=1, where CPU jobs of two tasks can start."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not os.environ.get("MINDEYE_MEM_SLURM"), reason="set MINDEYE_MEM_SLURM=1 to use Slurm")


def submit(cli, template, options, arguments):
    cli("templates")
    script = Path("slurm", template)
    script.write_text(re.sub(r"#SBATCH --gpus.*\n", "", script.read_text()))  # no flag can take this request back
    command = ["sbatch", "--parsable", "--job-name=a", "--mem=3G", "--cpus-per-task=1", *options, script, *arguments]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.check_output(
        command, text=True, env=os.environ | {"PATH": path, "MASTER_ADDR": "127.0.0.1"}
    ).strip()


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, "".join(path.read_text() for path in Path().glob("slurm-*.out"))
        time.sleep(0.2)


def gone(job):
    return not subprocess.run(["squeue", "-h", "-j", job], capture_output=True).stdout


@pytest.mark.parametrize(("template", "tasks"), [("one_gpu.sbatch", 1), ("multi_node.sbatch", 2)])
@pytest.mark.parametrize("job_number", range(int(os.environ.get("MINDEYE_MEM_SLURM") or 1)))
def test_signal_requeue_finish(cli, quick, template, tasks, job_number, monkeypatch):
    """The second rank is slow to exit. In the last of ten jobs it is so slow that Slurm kills it."""
    seconds = 45 if job_number == 9 else 3
    Path("sitecustomize.py").write_text(
        "import atexit, os, time\n"
        "if os.environ.get('RANK') == '1' and 'SLURM_RESTART_COUNT' not in os.environ:\n"
        f"    atexit.register(time.sleep, {seconds})"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    job = submit(cli, template, ["--nodes=1", f"--ntasks-per-node={tasks}"], [*quick, "--num_epochs", "40"])
    wait_until(lambda: Path("runs/a/log.jsonl").exists() and Path("runs/a/log.jsonl").stat().st_size)
    subprocess.run(["scancel", "--signal=USR1", job], check=True)
    wait_until(lambda: gone(job))
    printed = Path(f"slurm-{job}.out").read_text()
    assert "Stopped by a signal" in printed and "Resuming" in printed and Path("runs/a/report.html").exists(), printed
    assert [json.loads(line)["epoch"] for line in Path("runs/a/log.jsonl").read_text().splitlines()] == [*range(1, 41)]


def test_array(cli, quick):
    job = submit(cli, "array.sbatch", ["--array=0-2"], [*quick, "--memories", "filter", "--seeds", "1", "--arms"])
    wait_until(lambda: gone(job))
    assert "without history" in json.loads(Path("runs/a/metrics.json").read_text())["verdict"].lower()
