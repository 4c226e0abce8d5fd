"""The operating system: files, locks, clocks, threads, exit and fork. It knows no database."""
