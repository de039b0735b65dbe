"""The benchmark that tools/bench.sh runs."""
