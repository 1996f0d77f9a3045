import json
import subprocess
import sys
from pathlib import Path


def test_no_checkpoint_crashes_hangs_or_exhausts_a_restore():
    command = [sys.executable, "-m", "tests.support.fuzz_checkpoint", "200"]
    process = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    outcomes = json.loads(process.stdout)
    assert len(outcomes) == 4
    assert min(outcomes.values()) > 10
