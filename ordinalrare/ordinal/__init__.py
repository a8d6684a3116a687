"""The ordinal models, in layers. ``docs/architecture.md`` follows a call through them."""
