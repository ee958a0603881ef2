"""Models as libraries for browsers, C and other CPUs."""
