"""Decides who works on what and who is to blame. It never loads torch or a GPU runtime."""
