"""A site's side of the federation: enrollment, the ClientApp and the training process."""
