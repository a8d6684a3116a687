"""The strategies for discrete and continuous outcomes, and the estimands built on them."""
