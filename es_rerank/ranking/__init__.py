"""The mathematics of ranking: arrays in, arrays out, no I/O."""
