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
  - your-own-task.md
  - defaults.md
  - concepts.md
  - algorithms.md
  - off-policy.md
  - goals.md
  - logs.md
  - constraints.md
  - structured-actions.md
  - several-agents.md
  - recipes.md
  - pure-functions.md
  - networks.md
  - environments.md
  - runs.md
  - diagnosing.md
  - sweeps.md
  - tuning.md
  - agent.md
  - devices.md
  - command-line.md
  - benchmarks.md
  - migrating.md
  - api.md
  - contributing.md
