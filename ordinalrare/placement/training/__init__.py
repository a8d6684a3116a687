"""Learning to Place on arrays. ``fit`` is the entry point."""
