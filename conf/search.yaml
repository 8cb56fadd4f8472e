defaults:
  - train
  - _self_

space: kernels          # the paper's search; or full, which adds dilations, widths and the input size
epochs: 6               # of the network that holds all candidates
average: 0

# For space=kernels
latency_weight: 0.03    # the loss added for doubling the computation of an all-3x3 network

# For space=full
latency_budget: 0.66    # the maximum int8 latency, relative to `model` or `start` with 3x3 kernels
candidates: 150         # the number of architectures that evolution and random search each score
choices:
  kernels: [1, 3, 5, 7]                    # 3 is always a choice
  dilations: [1, 2]                        # of 3x3 kernels; at most 3
  width_ratios: [0.5, 0.75, 1]             # of each stage's channels
  size_ratios: [0.625, 0.75, 0.875, 1]     # of the input size
trials:                 # the training of the result and of its baselines, from the shared weights
  seeds: 3
  epochs: 2
  epoch_size: null      # or the number of faces in an epoch, for trials shorter than one pass
  lr: 0.001
