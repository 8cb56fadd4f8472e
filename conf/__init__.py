"""The Hydra tree, installed as `fedmask_conf`."""
