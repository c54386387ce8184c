# Runs a project's tests on a Slurm cluster. Set the variable MUSTER_REPOSITORY to Muster's git URL.
name: Test on Slurm
on: [push, pull_request]
jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Install Slurm
        run: |
          sudo apt-get update
          sudo apt-get install -y munge slurmctld slurmd slurm-client openssh-server slirp4netns uidmap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - id: cache
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/muster
          key: muster-1
      - name: Install Muster
        if: steps.cache.outputs.cache-hit != 'true'
        env:
          REPOSITORY: ${{ vars.MUSTER_REPOSITORY }}
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 install --locked --git "$REPOSITORY" muster
      - name: Test
        run: |
          python3 -m venv .venv && .venv/bin/pip install pytest .
          muster up ci --nodes 2 --mount .
          muster exec ci --workdir "$PWD" -- .venv/bin/pytest --basetemp "$PWD/.pytest"
      - if: always()
        run: muster down --yes
