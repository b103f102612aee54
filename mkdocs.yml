site_name: Promptward
site_dir: build/site
theme:
  font: false  # the default fonts are loaded from another host
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
nav:
  - index.md
  - Getting started:
      - getting-started/installation.md
      - getting-started/tutorial.md
      - getting-started/concepts.md
      - getting-started/starter-prompts.md
  - Guides:
      - guides/prompts.md
      - guides/chat.md
      - guides/dspy-programs.md
      - guides/metrics.md
      - guides/models.md
      - guides/datasets.md
      - guides/corrections.md
      - guides/runs.md
      - guides/optimization.md
      - guides/demonstrations.md
      - guides/gate.md
      - guides/production.md
      - guides/applications.md
      - guides/scripting.md
      - guides/judges.md
      - guides/mlflow.md
      - guides/import-export.md
      - guides/signed-approvals.md
      - guides/privacy.md
      - guides/team.md
      - guides/site.md
      - guides/server.md
      - guides/backups.md
      - guides/scaling.md
  - Optional features:
      - features/memory.md
      - features/improver.md
      - features/repository.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/policy.md
      - reference/python-api.md
      - reference/python-types.md
      - reference/errors.md
      - reference/http-api.md
      - reference/data-files.md
      - reference/adapter.md
      - reference/releases-file.md
  - Design:
      - architecture.md
      - design/statistics.md
      - design/search.md
      - measurements.md
