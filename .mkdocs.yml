site_name: jaxstop
site_dir: build/docs
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections]
validation:
  omitted_files: warn
  anchors: warn
hooks: [docs/.site_hooks.py]
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_toc_entry: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            docstring_options: {warnings: false}
nav:
  - index.md
  - Sweep and tune: [tutorial-sweep.md, sweeps.md, studies.md, own-problem.md, own-parts.md, engines.md, gpus.md]
  - Fit and deploy: [tutorial-fit.md, adapters.md, fitting.md, recall.md, routing.md, deploying.md, online.md]
  - Language models: [llms.md, thinking.md]
  - OpenCV: [cascades.md, detectors.md]
  - The papers: [mail-sorter.md, bounds.md, faces.md, on-the-job.md]
  - Look up: [api.md, reference.md, formats.md, glossary.md, results.md, benchmarks.md, architecture.md]
