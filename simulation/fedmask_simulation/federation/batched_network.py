"""The gradients of many clients that have the same weights, from one forward and backward pass.

Convolutions and their input gradients run once on the concatenated batches. Batch normalization
and the weight gradients stay separate for each client, so no client affects another.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, pad

from fedmask.training.acceleration import accelerate_network

# With at most this many output pixels, a matrix product is faster than oneDNN's weight gradient.
_MAX_MATRIX_PRODUCT_PIXELS = 4


class ClientGradients(NamedTuple):
    """One client's loss, and its gradients and new running statistics by their state keys."""

    loss: float
    gradients: dict[str, Tensor]
    statistics: dict[str, Tensor]


class _LayerCall(NamedTuple):
    name: str
    layer: nn.Conv2d | nn.Linear
    input: Tensor
    output: Tensor


class BatchedNetwork:
    """Takes over an SRNet on the CPU, which then runs only through `compute_gradients`.

    Args:
        network: Its layers with parameters are convolutions without groups or biases, batch
            normalization and linear layers. No output of a convolution is modified in place.
        momentum: Batch normalization's momentum.
    """

    def __init__(self, network: nn.Module, momentum: float) -> None:
        self.network = network.train()
        self._momentum = momentum
        self._batch_sizes: list[int] = []
        self._calls: list[_LayerCall] = []
        self._affine_parameters: dict[str, list[Tensor]] = {}
        self._statistics: dict[str, Sequence[Tensor]] = {}
        accelerate_network(network, torch.device("cpu"))
        for name, layer in network.named_modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.forward = partial(self._normalize, name, layer)  # type: ignore[method-assign]
            elif isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_hook(partial(self._record_call, name))

    def compute_gradients(
        self, batches: Sequence[Tensor], loss_functions: Sequence[Callable[[Tensor], Tensor]]
    ) -> Iterator[ClientGradients]:
        """Yield each client's result, given its (n, 3, h, w) batch and its loss of the logits.

        The weight gradients are computed as they are consumed, so one client's are in memory.
        """
        self._batch_sizes = sizes = [len(batch) for batch in batches]
        self._calls, self._affine_parameters, self._statistics = [], {}, {}
        bgr = torch.cat(list(batches)).contiguous(memory_format=torch.channels_last)
        pairs = zip(loss_functions, self.network(bgr).split(sizes), strict=True)
        calls, affine_parameters, statistics = (
            self._calls,
            self._affine_parameters,
            self._statistics,
        )
        self._calls = []
        losses = torch.stack([compute_loss(logits) for compute_loss, logits in pairs])
        leaves = [tensor for tensors in affine_parameters.values() for tensor in tensors]
        outputs = [call.output for call in calls]
        all_gradients = torch.autograd.grad(losses.sum(), outputs + leaves)
        affine_gradients = all_gradients[len(calls) :]
        weight_gradients = [
            _iterate_weight_gradients(call.name, call.layer, call.input, output_gradient, sizes)
            for call, output_gradient in zip(calls, all_gradients, strict=False)
        ]
        loss_values = losses.tolist()
        del calls, outputs, losses, pairs  # The weight gradients do not need the outputs.
        for index, loss in enumerate(loss_values):
            gradients = dict(
                zip(affine_parameters, affine_gradients[index :: len(sizes)], strict=True)
            )
            for layer_gradients in weight_gradients:
                gradients |= next(layer_gradients)
            client_statistics = {key: rows[index] for key, rows in statistics.items()}
            yield ClientGradients(loss, gradients, client_statistics)

    def _record_call(
        self, name: str, layer: nn.Conv2d | nn.Linear, inputs: tuple[Tensor], output: Tensor
    ) -> None:
        self._calls.append(_LayerCall(name, layer, inputs[0].detach(), output))

    def _normalize(self, name: str, layer: nn.BatchNorm2d, x: Tensor) -> Tensor:
        """Normalize each client's examples, with its own copies of the layer's tensors."""
        assert layer.running_mean is not None
        assert layer.running_var is not None
        sizes = self._batch_sizes
        weights = [layer.weight.detach().requires_grad_() for _ in sizes]
        biases = [layer.bias.detach().requires_grad_() for _ in sizes]
        means = layer.running_mean.repeat(len(sizes), 1).unbind()
        variances = layer.running_var.repeat(len(sizes), 1).unbind()
        self._affine_parameters |= {f"{name}.weight": weights, f"{name}.bias": biases}
        self._statistics |= {f"{name}.running_mean": means, f"{name}.running_var": variances}
        rows = zip(x.split(sizes), means, variances, weights, biases, strict=True)  # type: ignore[no-untyped-call]
        return torch.cat(
            [
                batch_norm(*row, training=True, momentum=self._momentum, eps=layer.eps)
                for row in rows
            ]
        )


def _iterate_weight_gradients(
    name: str,
    layer: nn.Conv2d | nn.Linear,
    layer_input: Tensor,
    output_gradient: Tensor,
    batch_sizes: list[int],
) -> Iterator[dict[str, Tensor]]:
    """Yield the contiguous gradients of one layer's parameters, for each client."""
    weight = layer.weight.detach()
    weight_key = f"{name}.weight"
    pixel_count = output_gradient.shape[2:].numel()
    if isinstance(layer, nn.Conv2d) and pixel_count > _MAX_MATRIX_PRODUCT_PIXELS:
        geometry = (layer.stride, layer.padding, layer.dilation)
        inputs = torch.split(layer_input, batch_sizes)
        for x, gradient in zip(inputs, torch.split(output_gradient, batch_sizes), strict=True):
            _, weight_gradient, _ = torch.ops.aten.convolution_backward(
                gradient, x, weight, None, *geometry, False, (0, 0), 1, (False, True, False)
            )
            yield {weight_key: weight_gradient.contiguous()}
        return

    input_rows = (
        _extract_patches(layer_input, layer) if isinstance(layer, nn.Conv2d) else layer_input
    )
    gradient_rows = output_gradient.movedim(1, -1).flatten(0, -2)
    row_counts = [size * pixel_count for size in batch_sizes]
    inputs = torch.split(input_rows, row_counts)
    for x, gradient in zip(inputs, torch.split(gradient_rows, row_counts), strict=True):
        gradients = {weight_key: (gradient.T @ x).view(weight.shape)}
        if layer.bias is not None:
            gradients[f"{name}.bias"] = gradient.sum(0)
        yield gradients


def _extract_patches(x: Tensor, layer: nn.Conv2d) -> Tensor:
    """Return a row for each output pixel of `layer`, in the order of a flattened kernel."""
    assert not isinstance(layer.padding, str)
    row_padding, column_padding = layer.padding
    x = pad(x, (column_padding, column_padding, row_padding, row_padding))
    for axis, size, stride, dilation in zip(
        (2, 3), layer.kernel_size, layer.stride, layer.dilation, strict=True
    ):
        x = x.unfold(axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
    return x.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(0, 2)
