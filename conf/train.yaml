defaults:
  - _self_
  - model: srnet20
  - recipe: ${model}

seed: 0
device: auto        # CUDA when present; or cpu, cuda, cuda:N
start: null         # a model file to continue from; its architecture replaces `model`
start_size: null    # with `start`: an input size that replaces the file's
prune: null         # with `start`, for the light locator: the inner channels to keep in each stage
inherit: false      # with `start`, for SRNet20: convert its weights to the architecture `model`
teacher: null       # a model file to distill from
pretrained: true    # timm parts start from ImageNet weights, which timm downloads
draw_masks: 0       # classifier: draw masks onto this fraction of the unlabeled faces with landmarks
hard_negatives: 0   # classifier, with `start`: add this many of its hardest unlabeled faces as no_mask
two_class: []       # classifier: names of directories that label incorrect masks as mask or no_mask
non_faces: 0        # classifier: learn to reject this many crops from images without mask labels
extra_incorrect: 0  # classifier: repeat each real `incorrect` face this many more times in an epoch
label_errors: 0     # classifier: the assumed fraction of random labels, which the loss down-weights
logit_offsets: null # SRNet: add these to the logits of [no_mask, mask, incorrect] before training
holdout: 0.1        # classifier: the fraction of images held out for calibration and evaluation
minutes: null       # a time budget that paces the schedule, instead of `epochs`
compile: false      # torch.compile: about a minute of compilation, for faster steps on a GPU
