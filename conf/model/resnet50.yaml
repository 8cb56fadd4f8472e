# ResNet50's layout at SRNet20's width. `fedmask search model=resnet50` turns it into SRNet50.
defaults:
  - resnet18
  - _self_

bottleneck: true
