title: Strategies
about: Server strategies that need only the masked sum, with an even split and with label skew.
settings: [holdout=0, model.size=32, "strategy=fedavg,fedavgm,nesterov,fedprox,fedadam"]
arms:
  Even: [split=even]
  Label skew: [split=dirichlet]
