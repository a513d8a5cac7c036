"""A child's role. It is in a file of its own, so that the child need not import pytest."""


def load_until_told(link, flight, settings):
    link.next_order()
    flight.rest()
    link.next_order()
