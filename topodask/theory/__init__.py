"""What a manifold predicts: its covariance, its divergences, and draws of its skies."""
