title: The gap to central training
about: Central training beside federations, on an even split and by source.
settings: [holdout=0, model.size=32]
arms:
  Central training: [split=central, rounds=20]
  An even split: [split=even]
  A client per source: [split=source]
