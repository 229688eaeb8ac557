"""Matched circles, by the optimal quadratic statistic of one pair of clones. It needs no dense matrix."""
