import subprocess
import sys
from pathlib import Path


def test_mutated_records_never_raise_hang_or_depend_on_their_batch():
    command = [sys.executable, "-m", "tests.support.fuzz_records", "40"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert 500 < int(result.stdout) < 3500
