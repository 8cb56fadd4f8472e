title: Splits
about: The effect of how the images are partitioned among the clients.
settings: [holdout=0, model.size=32]
arms:
  Even: [split=even]
  Label skew: [split=dirichlet]
  Size skew: [split=size]
  A client per source: [split=source]
  Central training: [split=central, rounds=20]
