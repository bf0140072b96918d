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
          - guides/identification.ipynb
          - guides/evaluation.ipynb
          - guides/memory.ipynb
          - guides/reconstruction.ipynb
          - guides/pretraining.ipynb
          - guides/performance.ipynb
          - guides/differences.ipynb
          - guides/reference.ipynb
          - guides/architecture.ipynb
      - section: Foundations
        contents: "0*.ipynb"
      - section: Data
        contents:
          - auto: "1*.ipynb"
          - auto: "2*.ipynb"
      - section: Models and losses
        contents: "3*.ipynb"
      - section: Training
        contents: "4*.ipynb"
      - section: Metrics and reports
        contents: "5*.ipynb"
      - section: Tasks
        contents: "6*.ipynb"
      - section: Workflows
        contents: "7*.ipynb"
      - section: Interface
        contents:
          - auto: "8*.ipynb"
          - auto: "9*.ipynb"
