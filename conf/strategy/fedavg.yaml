# Weighted averaging, as in the DRFL paper. A strategy's other keys are its class's arguments.
target: flwr.serverapp.strategy.FedAvg
single_deltas: false    # true if it needs each site's delta, which secure aggregation hides
