"""This package finds a shape's fastest solution. It sees only numbers, so it runs without a GPU."""
