"""The three networks of the paper, in Keras 3."""
