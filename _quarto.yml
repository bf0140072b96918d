project:
  type: website
  output-dir: _docs

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    html-math-method: mathml
    code-overflow: wrap
    tbl-colwidths: false
    grid:
      body-width: 940px
      margin-width: 200px

website:
  title: mindeye_mem
  search: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - text: Home
        href: index.ipynb
      - section: Guides
        contents:
          - guides/first_run.ipynb
          - guides/nsd.ipynb
          - guides/slurm.ipynb
          - guides/own_study.ipynb
          - guides/scanner.ipynb
          - guides/public_data.ipynb
          - guides/identification.ipynb
          - guides/evaluation.ipynb
          - guides/cross_validation.ipynb
          - guides/without_pictures.ipynb
          - guides/voxels.ipynb
          - guides/memory.ipynb
          - guides/reconstruction.ipynb
          - guides/mindeye2.ipynb
          - guides/pretraining.ipynb
          - guides/performance.ipynb
          - guides/differences.ipynb
          - guides/reference.ipynb
          - guides/architecture.ipynb
          - guides/glossary.ipynb
      - section: Foundations
        contents: "/0*.ipynb"
      - section: Settings
        contents: "settings/*.ipynb"
      - section: Data
        contents: "data/*.ipynb"
      - section: Reading a lab's files
        contents: "readers/*.ipynb"
      - section: Data sets
        contents: "datasets/*.ipynb"
      - section: From scans to betas
        contents: "bold/*.ipynb"
      - section: Targets
        contents: "targets/*.ipynb"
      - section: Models and losses
        contents: "models/*.ipynb"
      - section: Training
        contents: "train/*.ipynb"
      - section: Metrics and reports
        contents: "eval/*.ipynb"
      - section: Linear models
        contents: "linear/*.ipynb"
      - section: Decoding
        contents: "decoding/*.ipynb"
      - section: MindEye2
        contents: "mindeye2/*.ipynb"
      - section: Importing
        contents: "importing/*.ipynb"
      - section: Generation
        contents: "generation/*.ipynb"
      - section: Pretraining
        contents: "pretraining/*.ipynb"
      - section: Analysis
        contents: "analysis/*.ipynb"
      - section: Commands
        contents: "commands/*.ipynb"
      - section: Interface
        contents: "/1*.ipynb"
