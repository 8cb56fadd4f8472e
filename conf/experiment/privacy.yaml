title: Accuracy against the privacy budget
about: >-
  Each client spends epsilon on DP-SGD over the whole run, with an image as the unit.
  All start from a model trained on a split of the data that no client has.
settings: [holdout=0, public=0.05, rounds=10, model.width=8, model.size=32, lr=0.002, batch_size=128,
           strategy=fedavg, optimizer=adam]
arms:
  With a budget: ["epsilon=1,3,8,30"]
  Without noise: []
  The starting model: [epochs=0]
