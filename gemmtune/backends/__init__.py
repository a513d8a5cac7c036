"""This package holds the backends, which list a shape's solutions and launch them.

Listing devices needs no torch, but opening one does.
"""
