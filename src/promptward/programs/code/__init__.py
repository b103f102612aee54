"""Pins a user's DSPy module or Python metric with the files that it depends on, and runs the pinned copy.

- `record`: what is pinned. `discovery` builds it, with `sources` and `data_files`.
- `loader`: runs it, with `importer` and `snapshot`.
- `file_access`: reports the files that pinned code opens.
"""
