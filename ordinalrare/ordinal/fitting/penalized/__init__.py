"""A problem with its penalty and priors."""
