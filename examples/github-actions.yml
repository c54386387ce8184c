# Runs a project's tests on two releases of Slurm. Set the variable MUSTER_REPOSITORY to the OWNER/NAME
# of a GitHub repository that holds Muster.
name: Test on Slurm
on: [push, pull_request]
jobs:
  test:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        slurm: ["24.11", "26.05"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.MUSTER_REPOSITORY }}
          # pytest does not look for tests in a folder whose name begins with a dot.
          path: .muster
      - run: python3 -m venv .venv && .venv/bin/pip install pytest .
      - uses: ./.muster
        with:
          slurm: ${{ matrix.slurm }}
          args: --accounting
      # Each node has its own /tmp, so `tmp_path` must be in the workspace, which all nodes see.
      - run: muster exec ci --here -- .venv/bin/pytest --basetemp "$PWD/.pytest"
      - if: always()
        run: muster down --yes --purge
