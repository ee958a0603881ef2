"""The verifier: a small network that rescores and refines the cascade's candidates."""
