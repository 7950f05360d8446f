"""The public calls, which join sources, surrogates, games and rules into results."""
