"""The architectures that `space=full` chooses from, and how they are sampled and mutated."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fedmask.models.config import MIN_INPUT_SIZE, SEARCHED_CONV_COUNT, SrnetConfig
from fedmask.search.config import SearchSpaceConfig

# A sample has up to this fraction of convolutions other than 3x3. With uniform choices, nearly
# every sample would exceed any useful latency budget.
_MAX_ALTERNATIVE_FRACTION = 0.5
_MAX_MUTATION_COUNT = 3
_MUTATION_PROBABILITIES = {"operation": 0.5, "width": 0.35, "size": 0.15}


class Operation(NamedTuple):
    """A choice for one searched convolution."""

    kernel_size: int
    dilation: int


PLAIN_OPERATION = Operation(3, 1)


class SearchSpace:
    """The variants of `model` with other operations, narrower stages and smaller inputs.

    Attributes:
        reference: `model` with plain 3x3 convolutions. Latencies are relative to it.
        operations: The choices for a convolution. Only 3x3 kernels are dilated.
    """

    def __init__(self, model: SrnetConfig, choices: SearchSpaceConfig) -> None:
        self.reference = replace_operations(model, [PLAIN_OPERATION] * SEARCHED_CONV_COUNT)
        undilated = {Operation(size, 1) for size in choices.kernels}
        dilated = {Operation(3, dilation) for dilation in choices.dilations}
        self.operations = sorted({PLAIN_OPERATION} | undilated | dilated)
        self._plain_widths = [
            tuple(max(round(ratio * width), 1) for width in model.stage_widths)
            for ratio in sorted(set(choices.width_ratios))
        ]
        self._stage_choices = [sorted(set(row)) for row in zip(*self._plain_widths, strict=True)]
        sizes = {max(round(ratio * model.size), MIN_INPUT_SIZE) for ratio in choices.size_ratios}
        self._sizes = sorted(sizes)

    def get_smallest(self) -> SrnetConfig:
        """Return the narrowest plain architecture, at the smallest input size."""
        return self._resize(self.reference, self._plain_widths[0], self._sizes[0])

    def list_plain(self) -> list[SrnetConfig]:
        """Return the uniformly narrowed 3x3 architectures, at every second size in the range."""
        sizes = sorted({*range(self._sizes[0], self._sizes[-1], 2), self._sizes[-1]})
        return [
            self._resize(self.reference, widths, size)
            for widths in self._plain_widths
            for size in sizes
        ]

    def sample(self, rng: np.random.Generator) -> SrnetConfig:
        """Draw an architecture, with uniform widths and size, and mostly 3x3 convolutions."""
        fraction = rng.uniform(0, _MAX_ALTERNATIVE_FRACTION)
        operations = [
            self._sample_other_operation(PLAIN_OPERATION, rng)
            if value < fraction
            else PLAIN_OPERATION
            for value in rng.random(SEARCHED_CONV_COUNT)
        ]
        widths = [choose_item(choices, rng) for choices in self._stage_choices]
        resized = self._resize(self.reference, widths, choose_item(self._sizes, rng))
        return replace_operations(resized, operations)

    def mutate(self, parent: SrnetConfig, rng: np.random.Generator) -> SrnetConfig:
        """Draw one to three of `parent`'s operations, widths and size again."""
        operations = list(map(Operation, parent.kernels, parent.conv_dilations))
        widths = list(parent.stage_widths)
        size = parent.size
        count = rng.integers(1, _MAX_MUTATION_COUNT, endpoint=True)
        probabilities = list(_MUTATION_PROBABILITIES.values())
        for kind in rng.choice(list(_MUTATION_PROBABILITIES), count, p=probabilities):
            if kind == "operation":
                index = rng.integers(len(operations))
                operations[index] = self._sample_other_operation(operations[index], rng)
            elif kind == "width":
                stage = rng.integers(len(widths))
                widths[stage] = choose_item(self._stage_choices[stage], rng)
            else:
                size = choose_item(self._sizes, rng)
        return replace_operations(self._resize(parent, widths, size), operations)

    def _sample_other_operation(self, current: Operation, rng: np.random.Generator) -> Operation:
        """Draw an operation other than `current`, in inverse proportion to its kernel size."""
        others = [operation for operation in self.operations if operation != current] or [current]
        weights = np.array([1 / operation.kernel_size for operation in others])
        return others[rng.choice(len(others), p=weights / weights.sum())]

    @staticmethod
    def _resize(config: SrnetConfig, widths: Sequence[int], size: int) -> SrnetConfig:
        is_default = tuple(widths) == replace(config, widths=None).stage_widths
        stage_widths: Any = None if is_default else tuple(widths)  # `replace` validates it.
        return replace(config, widths=stage_widths, size=size)


def replace_operations(config: SrnetConfig, operations: Sequence[Operation]) -> SrnetConfig:
    """Return `config` with one of `operations` in each searched convolution."""
    columns: Any = zip(*operations, strict=True)  # `replace` validates the values.
    kernels, dilations = columns
    return replace(config, kernels=kernels, dilations=dilations if max(dilations) > 1 else None)


def choose_item[T](items: Sequence[T], rng: np.random.Generator) -> T:
    """Draw one of `items` uniformly."""
    return items[int(rng.integers(len(items)))]
