"""Networks and model files.

`family`, `config`, `component_config` and `serialization` do not import torch.
"""
