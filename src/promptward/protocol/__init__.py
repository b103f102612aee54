"""Formats and logic that the workbench shares with the runtime. It imports only the standard library.

- Requests: `interface`, `parameters`, `priors`, `demos`, `retrieval`, `images`, `tools`.
- Chat templates: `template`, `template_syntax`.
- Replies: `outputs`, `structured_output`, `reasoning`, `replies`, `schema`.
- Files: `releases`, `spool`, `evidence`, `state_directory`, `atomic_files`.
- Text: `digests`, `secrets`, `texts`.

Deployed applications depend on these formats, so a change must stay compatible with released versions.
"""
