site_name: tightfit
site_description: Classical machine learning that proves its answers.
site_dir: build/site
strict: true
# The pages can then be opened from a folder, with no server.
use_directory_urls: false
hooks:
  - manual/site.py
extra_css:
  - style.css

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # Fonts would be fetched from elsewhere.
  font: false
  palette:
    primary: teal
    accent: teal
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.prune
    - navigation.tabs
    - search.highlight

markdown_extensions:
  - tables
  - toc:
      permalink: true
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
  - pymdownx.arithmatex:
      generic: true
      inline_syntax: [dollar]
      block_syntax: [dollar]
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            extensions: ["manual/reference.py:AsImported"]
            filters: ["!^_"]
            heading_level: 1
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/spreadsheet.md
      - tutorials/scikit-learn.md
      - tutorials/validating.md
  - Guide:
      - guide/choosing-a-model.md
      - certificates.md
      - guide/from-a-table.md
      - guide/linear-regression.md
      - guide/logistic-regression.md
      - guide/support-vector-machines.md
      - guide/kernels.md
      - guide/bayes.md
      - guide/neighbors.md
      - guide/dimension-reduction.md
      - guide/trees-and-forests.md
      - guide/boosting.md
      - guide/networks.md
      - guide/word-vectors.md
      - guide/reinforcement-learning.md
      - guide/optimisation.md
      - guide/validating.md
      - guide/plots.md
      - guide/saving-and-exporting.md
      - guide/dask.md
  - Course:
      - examples.md
  - Reference:
      - api.md
      - Every name: []
      - glossary.md
      - command-line.md
      - tables.md
      - from-scikit-learn.md
      - limits.md
      - model-files.md
      - proof-format.md
      - benchmarks.md
      - changelog.md
  - How it works:
      - architecture.md
