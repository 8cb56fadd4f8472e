"""The ServerApp, which deployed and simulated federations share."""
