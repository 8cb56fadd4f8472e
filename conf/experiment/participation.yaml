# `settings` apply to all arms. Both take multirun syntax, and the command line overrides both,
# so `title` and `about` state no value. The report's table has the counts that the runs had.
title: Participation
about: >-
  The DRFL paper's figure 9: n of the clients train, either always the same or resampled in each
  round. A gap between training and held-out accuracy shows overfitting.
# As in the paper: Adam, plain averaging, 50 passes, and only crops and flips as augmentation.
settings: [strategy=fedavg, optimizer=adam, rounds=25, epochs=2, weight_decay=0.0005,
           "augment.zoom=[1,1.25]", augment.shift=0, augment.rotation=0, augment.camera=0,
           holdout=0, eval_train=1000, model.size=32]
arms:
  The same n clients: ["participants=range(1,11)"]
  n drawn anew: ["participants=range(1,11)", redraw=true]
  Central training: [split=central]
  A lone client: [participants=1]
