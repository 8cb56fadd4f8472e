title: Participation, in short
about: The participation experiment, for fewer values of n.
settings: [strategy=fedavg, optimizer=adam, rounds=25, epochs=2, weight_decay=0.0005,
           "augment.zoom=[1,1.25]", augment.shift=0, augment.rotation=0, augment.camera=0,
           holdout=0, eval_train=1000, model.width=8, model.size=24]
arms:
  The same n clients: ["participants=1,3,10"]
  n drawn anew: ["participants=1,3,10", redraw=true]
  Central training: [split=central]
  A lone client: [participants=1]
