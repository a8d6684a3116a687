site_name: ordinalrare
site_description: Ordinal regression fused toward proportional odds, and Learning to Place
use_directory_urls: false # so that the pages open from the disk; search needs `mkdocs serve`

nav:
  - Home: index.md
  - Which model?: which-model.md
  - Ordinal models:
      - models/proportional-odds.md
      - models/partial-proportional-odds.md
      - models/presto.md
      - models/choosing-lam.md
      - models/smooth-terms.md
      - models/funnels.md
      - models/random-effects.md
      - models/links-and-families.md
      - models/scale-and-thresholds.md
      - models/continuous.md
      - analysis/predictions.md
      - analysis/shrinkage-errors.md
      - analysis/comparing.md
      - analysis/thin-data.md
      - analysis/clusters-and-weights.md
  - From a fit to a paper:
      - analysis/estimands.md
      - analysis/validation.md
      - analysis/surveys.md
      - analysis/imputation.md
  - Heavy tails:
      - placement/tutorial.md
      - placement/real-rows.md
      - placement/details.md
  - Look up:
      - from-r.md
      - data.md
      - Which features combine?: compatibility.md
      - dask.md
      - saving.md
      - solver.md
      - benchmarks/speed.md
      - benchmarks/accuracy.md
      - benchmarks/inference.md
      - benchmarks/placement.md
  - API:
      - api.md
      - reference/ordinal.md
      - reference/placement.md
      - reference/returned.md
      - reference/tools.md
      - reference/sklearn.md
  - Project:
      - Architecture: architecture.md
      - Changelog: repository/CHANGELOG.md

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight

extra_css:
  - manual.css

hooks:
  - docs/hooks.py

exclude_docs: |
  /*.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions:
              - docs/signatures.py
            filters: ["!^_"]
            force_inspection: true # the package's main names load at first use
            heading_level: 2
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
