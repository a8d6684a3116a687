"""Predict poor health, 1.5% of the records of the RAND Health Insurance Experiment."""

from ordinalrare import datasets, presto

df = datasets.load_randhie()  # disea: chronic diseases; physlm: a physical limitation
fit = presto("health ~ disea + physlm + lpi", df, lam="cv")
print(fit.summary())

new = {"disea": [5, 35], "physlm": [0, 1], "lpi": [5, 5]}
print(f"\nProbability of {fit.rare} health for two new people")
print(fit.get_prediction(new).summary_frame())
