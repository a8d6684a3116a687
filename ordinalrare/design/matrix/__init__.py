"""The design that is fitted to the training rows, and the matrices that it builds."""
