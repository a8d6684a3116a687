"""Estimands that average over rows: marginal means, marginal effects and odds ratios."""
