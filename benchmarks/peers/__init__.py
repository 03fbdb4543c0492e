"""The stage of the `runtime` benchmark, once for each runtime. Each takes its settings from the environment."""
