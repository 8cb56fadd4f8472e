title: Searched and plain networks
about: >-
  The DRFL paper's table 5, at equal width and trained centrally. Each SRNet takes the kernel sizes of
  a search that is run first, without a latency penalty.
settings: [split=central, rounds=20, holdout=0, model.size=32]
arms:
  ResNet18: [model=resnet18]
  SRNet20: [model=resnet18, search_epochs=4]
  ResNet50: [model=resnet50]
  SRNet50: [model=resnet50, search_epochs=4]
