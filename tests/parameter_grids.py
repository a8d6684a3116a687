"""Covering arrays, for tests whose full Cartesian product of parameters would be slow."""

from ordinalrare.ordinal.families.families import FAMILIES
from ordinalrare.ordinal.families.links import LINKS


def cover_each_value(*factors, offset=0):
    """Return the fewest tuples in which every value of each of ``factors`` occurs.

    ``offset`` rotates each factor against the previous one, so that tests cover different tuples.
    """
    value_lists = [list(factor) for factor in factors]
    return [
        tuple(
            values[(index + offset * factor_index) % len(values)]
            for factor_index, values in enumerate(value_lists)
        )
        for index in range(max(map(len, value_lists)))
    ]


def cover_families_and_links(offset=0):
    """Return one (family, link) pair for each link, with every family.

    The values 0, 1 and 2 of ``offset`` together yield every pair once.
    """
    return [(family, link) for link, family in cover_each_value(LINKS, FAMILIES, offset=offset)]
