"""Starts, directs and watches real runs for the tests in the folder above."""
