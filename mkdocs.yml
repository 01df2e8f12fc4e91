site_name: rlkit
site_description: Functional reinforcement learning in JAX
theme:
  name: material
  font: false
  features: [content.code.copy]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            filters: ["!^_"]
            docstring_options:
              warnings: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Guides:
      - your-own-task.md
      - logs.md
      - several-agents.md
      - constraints.md
      - your-own-algorithm.md
      - many-runs.md
  - Reference:
      - reference/concepts.md
      - reference/defaults.md
      - reference/settings.md
      - reference/command-line.md
      - reference/migrating.md
      - reference/algorithms.md
      - reference/off-policy.md
      - reference/constrained.md
      - reference/goals.md
      - reference/environments.md
      - reference/structured-actions.md
      - reference/games.md
      - reference/datasets.md
      - reference/runs.md
      - reference/warm-starts.md
      - reference/diagnosing.md
      - reference/deploying.md
      - reference/sweeps.md
      - reference/tuning.md
      - reference/devices.md
      - reference/limits.md
      - reference/networks.md
      - reference/recipes.md
      - reference/extending.md
      - reference/pure-functions.md
      - reference/api.md
      - reference/agent.md
      - reference/format.md
  - benchmarks.md
  - contributing.md
