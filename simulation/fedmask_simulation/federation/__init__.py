"""The deployed ServerApp and ClientApp, run over simulated clients."""
