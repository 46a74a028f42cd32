site_name: causalreg
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - migrating.md
  - Regression:
      - formulas.md
      - functions.md
      - data.md
      - hypotheses.md
      - effects.md
      - many-models.md
      - diagnostics.md
  - Standard errors:
      - standard-errors.md
      - few-clusters.md
      - serial-correlation.md
      - spatial.md
      - surveys.md
      - rejection-rates.md
  - Other models:
      - panels.md
      - instruments.md
      - counts-and-binary.md
      - gls.md
  - Experiments:
      - experiments.md
      - ab-tests.md
      - randomization.md
  - Observational studies:
      - difference-in-differences.md
      - discontinuity.md
      - matching.md
      - weighting.md
      - observational.md
  - Output:
      - tables.md
      - papers.md
      - plots.md
  - Scale:
      - large-data.md
      - speed.md
      - limits.md
  - Look-up:
      - reference.md
      - datasets.md
      - lectures.md
  - Extending:
      - writing-a-kind.md
      - architecture.md
      - contributing.md
