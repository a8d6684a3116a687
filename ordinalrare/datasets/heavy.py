"""Simulated tables with a heavy-tailed outcome."""

import numpy as np
import pandas as pd

# The factor in a link's probability, by the two nodes' values of one attribute (core-periphery).
_AFFINITY_MATRIX = np.array([[0.15, 0.70], [0.70, 0.85]])

# The proportion of books, and the intercept and fame slope of log sales.
_GENRES = {
    "biography": (0.15, 7.4, 1.1),
    "history": (0.15, 7.2, 0.6),
    "poetry": (0.10, 5.9, 0.5),
    "romance": (0.25, 8.1, 0.8),
    "science": (0.10, 7.0, 0.7),
    "thriller": (0.25, 8.2, 1.0),
}
# The proportion of books, and the publisher's effect on log sales.
_PUBLISHERS = {"independent": (0.35, -0.5), "mid-size": (0.40, 0.0), "major": (0.25, 0.6)}
_FAME_QUADRATIC_COEFFICIENT = 0.15  # applies to fame above the mean
_NOISE_SD = 0.55  # standard deviation of log sales, given the features
_LOG_VIEWS_MEAN = 5  # a typical author's page has some 150 views a day
_LOG_VIEWS_SD = 1.4
_PAGE_RANGE = (120, 640)
_ADJECTIVES = (
    "Amber Bitter Broken Crimson Distant Empty Fallen Frozen Gilded Hidden Hollow Iron Last Lost "
    "Narrow Northern Paper Patient Quiet Restless Salt Second Silent Silver Slow Stolen Sunken "
    "Tender Uncommon Velvet Wandering Winter"
)
_NOUNS = (
    "Almanac Archive Atlas Bridge Canal Clock Compass Country Door Engine Ferry Field Garden "
    "Harbour Hour House Island Key Ladder Lantern Ledger Letter Map Meadow Mirror Orchard Promise "
    "River Road Season Signal Station Summit Theory Tide Tower Valley Voyage Well Window"
)


def make_graph(n: int = 4096, *, attributes: int = 9, random_state: int = 0) -> pd.DataFrame:
    """Simulate the synthetic task of the Learning to Place paper: a node's degree.

    In a multiplicative attribute graph each node has fair binary attributes, and two nodes are
    linked with a probability that is a product over the attributes. Here the factors are 0.85
    when both nodes have the attribute, 0.70 when one has and 0.15 when neither has.

    Parameters
    ----------
    n : int, default 4096
        Number of nodes. Time grows with its square.
    attributes : int, default 9
        Number of attributes.
    random_state : int, default 0
        Seed.

    Returns
    -------
    DataFrame
        ``degree`` and the attributes ``a1``, ``a2``, ...; model it with ``"degree ~ ."``.
    """
    rng = np.random.default_rng(random_state)
    attribute_values = rng.integers(0, 2, (n, attributes))
    log_affinity = np.log(_AFFINITY_MATRIX)[attribute_values]
    degree = np.zeros(n, dtype=np.int64)
    for node in range(1, n):
        link_probability = np.exp(
            log_affinity[:node, np.arange(attributes), attribute_values[node]].sum(axis=1)
        )
        linked_mask = rng.random(node) < link_probability
        degree[:node] += linked_mask
        degree[node] += linked_mask.sum()
    return pd.DataFrame(
        {"degree": degree}
        | {f"a{index + 1}": attribute_values[:, index] for index in range(attributes)}
    )


def make_books(n: int = 2000, *, random_state: int = 0) -> pd.DataFrame:
    """Simulate books and their first-year sales. No title or figure is real.

    Parameters
    ----------
    n : int, default 2000
        Number of books.
    random_state : int, default 0
        Seed.

    Returns
    -------
    DataFrame
        A unique ``title``; ``sales`` in copies; ``fame``, the daily views of the author's page;
        ``genre``; ``publisher``; and ``pages``, which has no effect on sales.
    """
    rng = np.random.default_rng(random_state)
    genre_proportions, intercept, slope = np.array(list(_GENRES.values())).T
    publisher_proportions, publisher_effect = np.array(list(_PUBLISHERS.values())).T
    genre = rng.choice(len(_GENRES), n, p=genre_proportions)
    publisher = rng.choice(len(_PUBLISHERS), n, p=publisher_proportions)
    fame = rng.standard_normal(n)
    fame_effect = fame + _FAME_QUADRATIC_COEFFICIENT * np.maximum(fame, 0) ** 2
    titles = _draw_titles(n, rng)
    log_sales = (
        intercept[genre]
        + slope[genre] * fame_effect
        + publisher_effect[publisher]
        + rng.normal(0, _NOISE_SD, n)
    )
    return pd.DataFrame(
        {
            "title": titles,
            "sales": np.ceil(np.exp(log_sales)).astype(np.int64),
            "fame": np.ceil(np.exp(_LOG_VIEWS_MEAN + _LOG_VIEWS_SD * fame)).astype(np.int64),
            "genre": np.array(list(_GENRES))[genre],
            "publisher": np.array(list(_PUBLISHERS))[publisher],
            "pages": rng.integers(*_PAGE_RANGE, n),
        }
    )


def _draw_titles(n: int, rng: np.random.Generator) -> list[str]:
    """Return ``n`` distinct random titles, with volume numbers once the names are exhausted.

    ``rng`` is the random number generator.
    """
    names = [
        f"The {adjective} {noun}" for adjective in _ADJECTIVES.split() for noun in _NOUNS.split()
    ]
    volumes, name_indices = np.divmod(rng.permutation(max(n, len(names)))[:n], len(names))
    return [
        f"{names[name_index]} {volume + 1}" if volume else names[name_index]
        for volume, name_index in zip(volumes, name_indices, strict=True)
    ]
