"""TNTRules: good regions as IF–THEN rules, and tune / no-tune advice."""
