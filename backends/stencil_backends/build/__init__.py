"""Building in the background: jobs, the pool and its workers, the cache and the compilers."""
