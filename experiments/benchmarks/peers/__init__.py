"""Times embsim beside FBGEMM and libCacheSim. `./run peers` starts it."""
