"""From skies to Bayes factors, p-values, exclusions and forecasts."""
