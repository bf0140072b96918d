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
      - section: "Tutorial"
        contents:
          - guides/first_run.ipynb
          - 00_tour.ipynb
      - section: "1. Data"
        contents: "01_data/*.ipynb"
      - section: "2. Models"
        contents: "02_models/*.ipynb"
      - section: "3. Losses"
        contents: "03_losses/*.ipynb"
      - section: "4. Training"
        contents: "04_training/*.ipynb"
      - section: "5. Evaluation"
        contents: "05_eval/*.ipynb"
      - section: "How-to guides"
        contents:
          - guides/own_study.ipynb
          - guides/nsd.ipynb
          - guides/identification.ipynb
          - guides/cross_validation.ipynb
          - guides/memory.ipynb
          - guides/voxels.ipynb
          - guides/reconstruction.ipynb
          - guides/slurm.ipynb
          - guides/mindeye2.ipynb
          - guides/architecture.ipynb
      - section: "Reference"
        contents:
          - guides/reference.ipynb
          - guides/interface.ipynb
          - guides/performance.ipynb
          - guides/glossary.ipynb
      - section: "Internals"
        contents:
          - section: "Basics"
            contents: "internals/basics/*.ipynb"
          - section: "Settings"
            contents: "internals/settings/*.ipynb"
          - section: "Data and safeguards"
            contents: "internals/data/*.ipynb"
          - section: "Reading a lab's files"
            contents: "internals/readers/*.ipynb"
          - section: "Data sets"
            contents: "internals/datasets/*.ipynb"
          - section: "From scans to betas"
            contents: "internals/bold/*.ipynb"
          - section: "Targets"
            contents: "internals/targets/*.ipynb"
          - section: "Networks"
            contents: "internals/models/*.ipynb"
          - section: "The engine"
            contents: "internals/train/*.ipynb"
          - section: "Metrics and reports"
            contents: "internals/eval/*.ipynb"
          - section: "Linear models"
            contents: "internals/linear/*.ipynb"
          - section: "Decoding and storage"
            contents: "internals/decoding/*.ipynb"
          - section: "MindEye2"
            contents: "internals/mindeye2/*.ipynb"
          - section: "Importing"
            contents: "internals/importing/*.ipynb"
          - section: "Generation"
            contents: "internals/generation/*.ipynb"
          - section: "Pretraining"
            contents: "internals/pretraining/*.ipynb"
          - section: "Analysis"
            contents: "internals/analysis/*.ipynb"
          - section: "Commands"
            contents: "internals/commands/*.ipynb"
          - section: "Estimators and the command line"
            contents: "internals/interface/*.ipynb"
