# The manual's site, for Zensical. `./run docs` builds it, and fails on a broken link or anchor.
site_name: Tilewise
site_description: Trains and applies neural networks whose samples or layers are too big for one device
# tools/site_pages.py writes it from docs/.
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
validation: {invalid_links: true, invalid_link_anchors: true}

theme:
  # The reader's own fonts, so that the site fetches nothing from other hosts.
  font: false
  icon: {logo: lucide/layout-grid}
  favicon: assets/icon.svg
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: indigo}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo}
extra_css: [assets/site.css]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that git hosts give.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Getting started:
      - Overview: README.md
      - getting-started/install.md
      - getting-started/quickstart.md
      - getting-started/when-to-use.md
  - Guides:
      - Your PyTorch module:
          - guides/compile.md
          - guides/splitting.md
          - guides/memory-limits.md
          - guides/predict.md
          - guides/gpu.md
      - With other tools:
          - guides/nnunet.md
          - guides/monai.md
          - guides/lightning.md
          - guides/slurm.md
      - Tilewise's training loop:
          - guides/from-torch.md
          - guides/brain-mri.md
          - guides/lbann-scripts.md
          - guides/extending.md
  - Reference:
      - reference/performance.md
      - reference/formats.md
      - reference/precision.md
      - Changelog: CHANGELOG.md
      - Interfaces:
          - reference/python.md
          - reference/command-line.md
          - reference/graphs.md
          - reference/library.md
      - Models and experiments:
          - reference/experiments.md
          - reference/data.md
          - reference/layers.md
          - reference/layer-reference.md
          - reference/splits.md
          - reference/training.md
          - reference/checkpoints.md
          - reference/results.md
          - reference/lbann.md
  - Internals:
      - internals/architecture.md
      - internals/cpu-kernels.md
      - internals/gpu-backend.md
      - internals/testing.md
      - Contributing: CONTRIBUTING.md
