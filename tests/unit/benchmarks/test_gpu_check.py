from pathlib import Path

import pytest

from benchmarks import gpu_check
from benchmarks.gpu_check import Step, list_steps, run_steps
from tests.helpers.gpus import NO_KERNEL_ERROR, MockGpu, mock_gpus


def test_report_has_every_outcome(tmp_path):
    steps = [
        Step("First", ["-c", "raise SystemExit(3)"], 60),
        Step("Second", ["-c", "import time; time.sleep(60)"], 0.01),
        Step("Third", ["-c", "print(6 * 7)"], 60),
    ]
    report_path = tmp_path / "runs/report.md"
    assert not run_steps(steps, "A GPU", report_path)
    report = report_path.read_text()
    for row in ("First | failed with status 3", "Second | timed out", "Third | passed"):
        assert row in report
    assert "\n42\n" in report
    assert run_steps(steps[2:], "A GPU", report_path)


def test_steps_include_the_gpu_tests_and_fit_the_time_limit(request, monkeypatch):
    monkeypatch.chdir(request.config.rootpath)
    steps = list_steps(Path("data"), Path("run"))
    assert "tests/integration/fedmask/test_training.py" in steps[0].arguments
    assert sum(step.timeout_seconds for step in steps) <= 9 * 60


def test_check_fails_without_a_usable_gpu():
    with mock_gpus(MockGpu(NO_KERNEL_ERROR)), pytest.raises(SystemExit, match="no kernel image"):
        gpu_check.main()
