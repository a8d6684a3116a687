"""The encodings of a formula's factors: contrasts, smooths, integer codes and groupings."""
