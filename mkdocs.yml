# `make docs` gathers the pages, and builds build/site.
site_name: attnshare
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: |
  /examples/
markdown_extensions: [tables, fenced_code, md_in_html]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Your own data:
      - Questions: docs/data.md
      - Layouts: docs/layouts.md
      - Logs and comparisons: docs/logs.md
      - Judging: docs/judging.md
      - Supported sentences: docs/support.md
      - Inspect: docs/inspect.md
  - Probing a model:
      - Commands: docs/commands.md
      - Variants and fixes: docs/variants.md
      - Compression: docs/compression.md
      - Experiment files: docs/experiments.md
      - Models: docs/models.md
  - Python:
      - Overview: docs/python.md
      - Inside the model: docs/inside.md
      - Generation: docs/generation.md
      - Reference: docs/reference.md
  - Results:
      - The first study: docs/results.md
      - Heads and causes: docs/results-heads.md
      - Lengths, rivals and thoughts: docs/results-lengths.md
      - Real questions: docs/results-questions.md
      - Compression: docs/results-compression.md
      - Lost in the Middle: docs/results-middle.md
      - Figures: paper_figs/README.md
      - Data: data/README.md
      - Published values: data/published/README.md
  - Background:
      - Method: docs/method.md
      - Glossary: docs/glossary.md
      - Columns: docs/columns.md
      - Performance: docs/performance.md
      - The engine: docs/engine.md
      - Working on attnshare: docs/extending.md
      - Changelog: CHANGELOG.md
