"""Framework-independent parts of the callbacks, `verify` and `narrow`.

`callback`, `scheduler` and `store` import no heavy library until the first update, because import
time counts as overhead.
"""
