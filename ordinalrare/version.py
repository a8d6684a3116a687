"""The package version, which the build and the serialization code read."""

__version__ = "0.3.0"
