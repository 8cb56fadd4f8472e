target: fedmask_server.strategy.Nesterov
single_deltas: false
server_learning_rate: 1.0
server_momentum: 0.7
