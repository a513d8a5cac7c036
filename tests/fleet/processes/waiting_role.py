"""A child's role. It is in a file of its own, so that the child need not import pytest."""


def load_until_told(link, in_flight, settings):
    link.next_order()
    in_flight.idle()
    link.next_order()
