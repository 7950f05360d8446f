"""The HyperSHAP games (Wever et al. 2025)."""
