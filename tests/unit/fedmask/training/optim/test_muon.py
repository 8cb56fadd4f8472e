import pytest
import torch

from fedmask.training.optim.muon import Muon, orthogonalize_matrices


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_kernel_step_equals_torchs_matrix_step(memory_format):
    torch.manual_seed(0)
    initial_values = [torch.randn(rows, 4, 3, 3) for rows in (8, 6, 8)]
    kernels = [initial.clone(memory_format=memory_format) for initial in initial_values]
    matrices = [initial.flatten(1).clone() for initial in initial_values]
    for kernel, matrix, scale in zip(kernels, matrices, (1, 1, 100), strict=True):
        kernel.grad = scale * torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
    Muon(kernels, weight_decay=0.5).step(0.1)
    torch.optim.Muon(matrices, 0.1, 0.5, adjust_lr_fn="match_rms_adamw").step()
    for kernel, matrix, initial in zip(kernels, matrices, initial_values, strict=True):
        assert (kernel - 0.95 * initial).abs().mean() > 0.01
        torch.testing.assert_close(kernel.flatten(1), matrix, atol=0.005, rtol=0)  # bfloat16


@pytest.mark.parametrize("rank", [0, 1, 40, 128])
def test_float32_orthogonalization_matches_the_float64_iteration(rank, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    torch.manual_seed(0)
    matrix = torch.randn(128, rank) * torch.logspace(0, -4, rank) @ torch.randn(rank, 1152)
    expected = matrix.double() / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = expected @ expected.T
        expected = 3.4445 * expected + (-4.7750 * gram + 2.0315 * gram @ gram) @ expected
    (actual,) = orthogonalize_matrices(matrix[None])
    assert (actual - expected).norm() <= 0.01 * expected.norm()
