# The settings that deployed and simulated federations have in common.
defaults:
  - model: srnet20
  - strategy: nesterov
  - _self_

seed: 0               # initializes a model that starts from scratch
start: null           # a model file, or scratch; by default the shipped classifier
start_size: null      # continue from that model at another input size
rounds: null          # stop when this many rounds in total are complete
target: null          # pause when the published model's 95% interval of accuracy is above this (0 to 1)
privacy:
  mode: dp_adapter    # or full_model; a site takes part only in the mode that it has set
steps: 2              # dp_adapter: the gradient steps in a round
gates: true           # check each candidate on the reference set, and keep it near the start
margin: 0.005         # the loss of accuracy that a candidate may have, beyond the uncertainty
min_scored: null      # publish only if the sites evaluated at least this many tracks or images;
                      # by default 0 in dp_adapter mode with gates, and otherwise 20

# full_model
epochs: 1             # per site and round
batch_size: 32
lr: 0.0005
decay: false          # cosine decay of lr over `rounds`
weight_decay: 0.05
optimizer: muon       # Muon for the inner convolutions and Adam for the rest; or adam
keep_adam: false      # whether simulated clients keep their optimizer state between rounds
cap: 2048             # the maximum faces per site and epoch; a site's weight is capped there too
bits: null            # 8, 16 or 32 per parameter; by default the fewest with little rounding noise
rounds_per_labels: 5  # without `rounds`: after this many, a site waits for its labels to change
augment: {zoom: [0.85, 1.3], shift: 0.1, rotation: 25, mosaic: 0, camera: 0.8, mixup: 0, distort: 0, degrade: 0}
