"""`experiment=deployment`: whether joining a federation helps, with the deployed classes."""
