"""A child's role. It is in a file of its own, so that the child need not import pytest."""

import os
import subprocess


def load_until_told(link, in_flight, settings):
    link.next_order()
    in_flight.idle()
    link.next_order()


def start_a_child_and_wait(link, in_flight, settings):
    link.send(subprocess.Popen(["sleep", "600"]).pid)
    link.next_order()


def fault_when_told(link, in_flight, settings):
    link.send("ready")
    link.next_order()
    print("Memory access fault by GPU node-2", flush=True)
    os.abort()
