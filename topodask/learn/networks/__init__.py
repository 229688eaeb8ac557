"""The three networks of the paper, in Keras 3. Only `plans`, `network` and `spool` load without it."""
