title: Dropouts and wrong labels
about: Clients that drop out during a round, and training faces that are given a wrong label.
settings: [holdout=0, model.size=32]
arms:
  Dropouts: ["dropout=0.1,0.3,0.6"]
  Wrong labels: ["label_noise=0.1,0.2,0.4"]
  Neither: []
