# @package _global_
# Whether joining helps, with the classes and the defaults of a deployment. It has its own settings.
# `site.KEY=`, `server.KEY=` and `train.KEY=` override client.yaml, server.yaml and `source_recipe`.
# Lists take multirun syntax, as in seed=0,1,2.
scenario: null        # infrared, low_light, compression, motion_blur, color_cast or source; by default all
clients: [3, 10]
labels: [50, 400]     # at each site; fewer if DATA has too few faces
seed: [0, 1, 2]
arm: [private, central, alone, no_labels, alone_no_labels, full_model]  # and always start
epsilon: [8, 3, 1]    # for `private`; `no_labels` uses the sites' own budget
sample_sites: 2       # the sites that are tuned alone, and whose live model is scored

start: null           # the starting model under a condition; by default the shipped classifier
source: null          # the directory of DATA and --val that the sites have; by default the first
source_start: null    # a model that has not seen it; by default one is trained on the other sources
source_recipe: [optimizer=muon, epochs=15, lr=0.004, holdout=0.02]
device: auto
report_only: false    # only write the report on the results that the output directory has
