"""Starts and watches real runs, for the chaos tool and the benchmarks."""
