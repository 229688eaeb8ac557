"""Features, classifiers and scores: arrays in, arrays out."""
