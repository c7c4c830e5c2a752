site_name: gradops
site_description: Fast differentiable operators for PyTorch
site_dir: build/site
use_directory_urls: false  # so that the site opens from disk too
hooks: [docs/site_files.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, benchmarks, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the theme's fonts come from another host
  features: [navigation.tabs, navigation.sections, navigation.indexes, navigation.footer]

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            # One entry under Args may describe several parameters, as "x, y" does.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            # Leaves out the private members, and those that only gradops itself reads.
            filters: ["!^_", "^__call__$", "!^(compile|definition|fixed|has_lasted|kernel|programs)$"]
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

# Paths are from the repository's root. A page with no title here has its own.
nav:
  - Home: README.md
  - Guide:
      - docs/README.md
      - Ranking and sorting:
          - docs/guide/ranks_and_quantiles.md
          - docs/guide/learning_to_rank.md
          - docs/guide/expert_routing.md
          - docs/guide/sorting_by_key.md
      - Attention and reinforcement learning:
          - docs/guide/attention.md
          - docs/guide/policies.md
          - docs/guide/advantages.md
      - Sequences and signals:
          - docs/guide/recurrence.md
          - docs/guide/linear_recurrences.md
          - docs/guide/filters.md
          - docs/guide/time_series.md
          - docs/guide/alignment.md
      - Distributions, embeddings and images:
          - docs/guide/histograms.md
          - docs/guide/metric_learning.md
          - docs/guide/registration.md
      - Graphs and indexing:
          - docs/guide/graphs.md
          - docs/guide/indexing.md
      - Any function:
          - docs/contract.md
          - docs/guide/checking.md
          - docs/guide/distributed.md
          - docs/guide/migration.md
      - Your own operator:
          - docs/guide/tutorial.md
          - docs/guide/kit.md
          - docs/guide/pitfalls.md
  - API:
      - docs/api/sorting.md
      - docs/api/retrieval.md
      - docs/api/softmax.md
      - docs/api/scans.md
      - docs/api/histograms.md
      - docs/api/gather.md
      - docs/api/dtw.md
      - docs/api/recurrence.md
      - docs/api/nn.md
      - docs/api/backends.md
      - docs/api/kit.md
      - docs/api/compat.md
  - Performance:
      - docs/performance.md
      - benchmarks/README.md
      - benchmarks/results/README.md
  - Internals:
      - docs/internals/architecture.md
      - docs/internals/kernels.md
      - docs/internals/sorting.md
      - docs/internals/softmax.md
      - docs/internals/scans.md
      - docs/internals/histograms.md
      - docs/internals/gather.md
      - docs/internals/dtw.md
      - docs/internals/recurrence.md
      - CONTRIBUTING.md
  - Changelog: CHANGELOG.md
