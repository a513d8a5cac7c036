"""This folder puts parts of the status into the words that several renderings share."""
