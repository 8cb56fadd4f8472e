target: own_strategy.SignSteps
single_deltas: false
step: 0.01
