site_name: matperm
# So that links work when site/index.html is opened from the disk.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation: {omitted_files: warn, anchors: warn}
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            filters: ["!^_"]
nav:
  - Overview: index.md
  - tutorial.md
  - Guide:
      - usage.md
      - choosing.md
      - exact.md
      - signed.md
      - best.md
      - estimates.md
      - bounds.md
      - bethe.md
      - command-line.md
      - files.md
      - scaling.md
  - With other tools:
      - tracking.md
      - gradients.md
  - Examples:
      - examples/particle_tracking.md
      - examples/pattern_maximum_likelihood.md
      - examples/multiple_hypotheses.md
      - examples/dominoes.md
      - examples/kekule.md
      - examples/truncated_data.md
      - examples/replica_exchange.md
      - examples/boson_sampling.md
  - Research:
      - theory.md
      - The paper, reproduced: paper.md
  - Reference:
      - api.md
      - benchmarks.md
      - contributing.md
